"""Longer and longer conversations, narrowed down to where replies break or the prompt is silently cut."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.contrast import Contrast
from rerail.tools.doctor.experiments import cache, decoding
from rerail.tools.doctor.findings import HINT, LIKELY, SHOWN, Arm, Cause, Doubt, NotTested, Revision, RuledOut
from rerail.tools.doctor.fixes import usual_fix
from rerail.tools.doctor.outcome import BROKEN, Outcome, Outcomes, blame, failed, in_words
from rerail.tools.doctor.tasks import Task, echo, recall

_SHORTEST, _FIRST, _LONGEST = 300, 700, 131_072  # tokens
_GROWTH, _CLOSE = 3, 1.3  # ratios: of one length to the last, and of two that are not worth telling apart
_RECALL_RANGE = 1200  # tokens; a weak model may forget what lies further back, on a sound server too
_USUAL_CONTEXT = 4096  # a server that declares at least this much has a limit, and not a fault
_TOO_LONG = (400, 413, 422)  # statuses with which a server declares its limit
_KEPT = 0.75  # a prompt was cut if the server counts less than this share of its tokens


async def run(context: ExperimentContext) -> Experiment:
    declared = context.dialect.context_length
    if context.engine == "ollama" and _USUAL_CONTEXT <= declared < _LONGEST:
        evidence = f"Ollama drops what does not fit in {declared:,} tokens without an error, and agents send more."
        yield Cause("context-length", HINT, evidence, usual_fix("small-context", context.engine))
    search = _LengthSearch(context, await _short_recalls(context))
    async for finding in search.run():
        yield finding
    if context.has_found("context-length"):
        return
    if not search.passed:
        yield NotTested("context-length", search.refusal or "No longer conversation got a sound reply.")
        return
    size = _size(search.passed, search.reached)
    did = "recalled an early line" if search.make is recall else "replied soundly"
    yield RuledOut("context-length", f"The model {did} in conversations of up to {size:,} tokens.")
    if search.refusal:
        yield NotTested("longer conversations", search.refusal)
    elif size < declared * 0.7:
        yield NotTested(
            "longer conversations", f"The longest had {size:,} tokens. Give a larger --budget to go further."
        )


class _LengthSearch:
    """Asks the model to recall an early line, or to copy the last one if recall is beyond it."""

    def __init__(self, context: ExperimentContext, short_recalls: Outcomes) -> None:
        self._context, self._short_recalls = context, short_recalls
        self.make: Callable[[int, int], Task] = recall if short_recalls else echo
        self.reached = 0  # the longest length, by our estimate, that got a sound reply
        self.passed: Outcome | None = None  # that reply
        self.refusal = ""  # how the next length failed, if it got no reply

    async def run(self) -> Experiment:
        """Tries each length on a cold cache and then on a warm one, until one fails for certain."""
        context, tokens, forgot = self._context, self._next_length(0), None
        while tokens:
            task = self.make(context.seed(), tokens)
            (cold,) = await context.ask(task)
            if not cold.judged:
                self.refusal = f"A conversation of about {tokens:,} tokens got no reply ({cold.trial.error})."
                if cold.trial.status in _TOO_LONG or tokens > context.dialect.context_length:
                    context.excuse(cold)
                else:
                    yield Doubt(self.refusal)
                return
            if truncation := await _truncation(context, tokens, cold):
                yield truncation
                return
            if not cold.symptom:
                self.reached, self.passed = tokens, cold
                warm = await context.ask(task)
                is_news = failed(warm) and not context.has_found("prefix-cache")
                if is_news and (causes := await cache.confirm(context, tokens, warm, [cold])):
                    yield causes
                    return
            elif self.make is recall and tokens > _RECALL_RANGE and cold.symptom != "garble":
                self.make, forgot = echo, cold
                continue
            else:
                doubt = Doubt(
                    f"A reply failed at about {_size(cold, tokens):,} tokens, and too few more came to confirm it. "
                    "Give a larger --budget."
                )
                yield doubt
                contrast = await self._against_short_ones(tokens, cold)
                sound = [outcome for outcome in contrast.suspect if outcome.is_sound]
                if contrast.differs or failed(contrast.control) or sound:
                    yield Revision(doubt)
                if contrast.differs and contrast.is_severe:
                    async for finding in self._explain(tokens, contrast):
                        yield finding
                    return
                if sound:
                    self.reached, self.passed = tokens, sound[0]
            if forgot:  # a hint at most, so it has waited for the easier task
                yield await self._forgetting(tokens, forgot)
            tokens, forgot = self._next_length(tokens), None

    def _next_length(self, tokens: int) -> int:
        """Returns the length to try after this one, or 0 if the context or the time allows no longer one."""
        context, declared = self._context, self._context.dialect.context_length
        # A small context is overrun on purpose, to see whether the server says so.
        ceiling = declared * 2 + 500 if declared < _USUAL_CONTEXT else min(declared, _LONGEST)
        counted = self.passed.trial.usage.prompt if self.passed else None
        per_estimated_token = max(1.1, (counted or 0) / (self.reached + 200))
        room = int((ceiling - 350 - context.baseline.extra_tokens // 4) / per_estimated_token)
        affordable = max(_SHORTEST, context.tokens_read_in(context.seconds_left / 3))
        length = min(max(_FIRST, tokens * _GROWTH), room, affordable)
        return length if length >= max(tokens * _CLOSE, 1) else 0

    async def _forgetting(self, tokens: int, forgot: Outcome) -> list[Cause]:
        """Returns a hint if the model fails to recall at this length twice more."""
        again = await self._context.screen(self._context.trials(partial(recall, tokens=tokens)), 0, 2)
        if len(failed(again)) != 2 or not self._context.left_open("kv-quantization"):
            return []
        size = f"about {_size(forgot, tokens):,} tokens"
        evidence = f"At {size} the model copies the last line, but not an early one. It may be weak."
        return [blame("kv-quantization", HINT, evidence, {size: [forgot, *again], "short": self._short_recalls})]

    async def _against_short_ones(self, tokens: int, first: Outcome) -> Contrast:
        context, make = self._context, self.make

        async def pair(seed: int) -> tuple[Outcomes, Outcomes]:
            # Short ones are cheap, and more of them spare long ones.
            short = [outcome for index in range(3) for outcome in await context.ask(make(seed + index + 1, 0))]
            return await context.ask(make(seed, tokens)), short

        # A wrong word may be the model's own, so only a worse failure counts as the first trial.
        against = self._short_recalls if make is recall and first.symptom in BROKEN else ()
        return await context.confirm((f"about {_size(first, tokens):,} tokens", "short"), pair, [first], against)

    async def _explain(self, tokens: int, contrast: Contrast) -> Experiment:
        """Blames the length. Then blames the cache instead if only decoding fails, or else bisects for the break."""
        context = self._context
        evidence = f"Replies {in_words(contrast.suspect)} in long conversations, with a cold cache and no load."
        is_small = context.dialect.context_length < min(tokens * _CLOSE, _USUAL_CONTEXT)
        length = contrast.cause(
            "context-length", evidence, usual_fix("small-context", context.engine) if is_small else "", LIKELY
        )
        alike = "A quantized KV cache would also fail only in long conversations."
        guesses = [length, *(Cause(id, LIKELY, alike) for id in context.left_open("kv-quantization"))]
        yield guesses
        if context.baseline.can_copy:
            pairs = decoding.pairs(context, context.trials(lambda seed: self.make(seed, tokens)), contrast.suspect)
            passes = await context.confirm(decoding.ARMS, pairs, contrast.suspect, alpha=0.05)
            if passes.differs:
                evidence += f" {decoding.EVIDENCE} That rules out the weights."
                decoded = passes.cause(decoding.suspect(context), evidence, strength=LIKELY)
                for guess in guesses:
                    yield Revision(guess)
                yield replace(decoded, arms=length.arms + decoded.arms)
                if (acceptance := context.baseline.draft_acceptance) is not None:
                    yield Cause("speculation", LIKELY, decoding.about_drafts(acceptance))
                return
        low, high = self.reached, tokens
        sizes = {low: _size(self.passed, low) if self.passed else 0, high: _size(contrast.suspect[0], high)}
        while True:
            where = f"between about {sizes[low]:,} and" if sizes[low] else "before about"
            narrowed = replace(length, evidence=f"{evidence} They break {where} {sizes[high]:,} tokens.")
            yield Revision(length, narrowed)
            length, middle = narrowed, (low + high) // 2
            if high < max(low, _SHORTEST) * _CLOSE or context.tokens_read_in(context.seconds_left) < middle:
                break
            (outcome,) = await context.ask(self.make(context.seed(), middle))
            if not outcome.judged:
                break
            low, high = (low, middle) if outcome.symptom else (middle, high)
            sizes[middle] = _size(outcome, middle)
        if (window := context.setup.sliding_window) and sizes[low] / _CLOSE <= window <= sizes[high]:
            evidence = f"Replies break at about the model's sliding window of {window:,} tokens."
            yield Cause("sliding-window", LIKELY, evidence)


async def _short_recalls(context: ExperimentContext) -> Outcomes:
    """Tries recall with no history. Returns none unless all are right, which takes a server that continues a reply."""
    if not context.baseline.can_copy:
        return []
    outcomes = await context.screen(context.trials(recall, context.baseline.sampling), 2, 3)
    return outcomes if all(outcome.is_sound for outcome in outcomes) else []


async def _truncation(context: ExperimentContext, tokens: int, outcome: Outcome) -> Cause | None:
    """Returns a cause if the server's count of tokens has stopped growing with the prompt."""
    known = [earlier for earlier in context.ordinary if earlier.case.concurrency == 1 and earlier is not outcome]
    counted = sorted({(_characters(one), one.trial.usage.prompt) for one in known if one.trial.usage.prompt})
    if len({count for _, count in counted}) < 3:  # it does not count, or not really
        return None
    (least, least_count), (most, most_count) = counted[0], max(counted, key=lambda pair: pair[1])
    per_character = min((most_count - least_count) / max(most - least, 1), 0.25)

    def is_cut(tried: Outcome) -> bool:
        due = least_count + (_characters(tried) - least) * per_character
        return 0 < (tried.trial.usage.prompt or 0) < _KEPT * due

    if not is_cut(outcome):
        return None
    (longer,) = await context.ask(echo(context.seed(), tokens * 2), context.baseline.sampling)
    if not is_cut(longer):
        return None
    evidence = (
        f"The server truncates long prompts without an error: conversations of about {tokens:,} and "
        f"{tokens * 2:,} tokens were counted as {outcome.trial.usage.prompt:,} and {longer.trial.usage.prompt:,}."
    )
    arms, case = (Arm("too long, and cut", 2, 2),), outcome.example if outcome.symptom else None
    return Cause("context-length", SHOWN, evidence, usual_fix("small-context", context.engine), arms, case)


def _characters(outcome: Outcome) -> int:
    return sum(len(message["content"]) for message in outcome.case.bodies[-1]["messages"])


def _size(outcome: Outcome, tokens: int) -> int:
    """Returns the server's count of the prompt's tokens, or our estimate if that count is implausibly low."""
    counted = outcome.trial.usage.prompt or 0
    return counted if counted > tokens / 3 else tokens
