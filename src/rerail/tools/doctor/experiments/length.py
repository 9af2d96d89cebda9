"""A ladder of conversation lengths, narrowed down to where replies break or the prompt is silently cut."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.contrast import Contrast
from rerail.tools.doctor.experiments import cache, decoding, truncation
from rerail.tools.doctor.findings import Cause, Strength
from rerail.tools.doctor.fixes import widen_context
from rerail.tools.doctor.outcome import BROKEN, Outcome, Outcomes, failed, in_words
from rerail.tools.doctor.tasks import Task, echo, recall

_SHORTEST, _FIRST, _STEP, _CLOSE = 300, 700, 3, 1.3
_LONGEST = 131_072
_RECALL_RANGE = 1200  # tokens; a weak model may forget what lies further back, on a sound server too


@dataclass
class Ladder:
    bench: Bench
    make: Callable[[int, int], Task]
    short: Outcomes  # the same task with no history
    sound: list[tuple[int, Outcome]] = field(default_factory=list)  # the rungs that held

    @property
    def reached(self) -> int:
        return self.sound[-1][0] if self.sound else 0

    def next_rung(self, tokens: int, ceiling: int) -> int:
        """Lengths are our estimates, so the last count that the server gave corrects the ceiling."""
        counted = self.sound[-1][1].trial.usage.prompt if self.sound else None
        denser = max(1.1, (counted or 0) / (self.reached + 200))
        room = int((ceiling - 350 - self.bench.allowance // 4) / denser)
        return min(max(_FIRST, tokens * _STEP), room, max(_SHORTEST, self.bench.prompt_in(self.bench.seconds / 3)))

    async def climb(self, tokens: int) -> bool:
        """One rung, cold and then warm. Says whether to go on."""
        bench, seed = self.bench, self.bench.seed()
        (cold,) = await bench.ask(self.make(seed, tokens))
        if not cold.judged or await truncation.shows(bench, tokens, cold):
            return False
        if cold.symptom:
            may_be_weak = self.make is recall and tokens > _RECALL_RANGE and cold.symptom != "garble"
            return await (self._go_on_copying if may_be_weak else self._confirm)(tokens, cold)
        self.sound.append((tokens, cold))
        warm = await bench.ask(self.make(seed, tokens))
        if not failed(warm) or bench.has_found("prefix-cache"):
            return True
        return not await cache.confirm(bench, tokens, warm, [cold])

    async def _go_on_copying(self, tokens: int, forgot: Outcome) -> bool:
        """Forgetting is a hint at most, so it is repeated only if the easier task leaves time."""
        bench, short = self.bench, self.short
        self.make, self.short = echo, ()
        if not await self.climb(tokens):
            return False
        again = await bench.screen(bench.way(partial(recall, tokens=tokens)), 0, 2)
        if len(failed(again)) == 2:
            size = f"about {_size(forgot, tokens):,} tokens"
            contrast = Contrast((size, "short"), suspect=[forgot, *again], control=[*short])
            evidence = f"At {size} the model copies the last line, but not an early one. It may be weak."
            bench.found(contrast.cause("kv-quantization", evidence, strength=Strength.HINT))
        return True

    async def _confirm(self, tokens: int, first: Outcome) -> bool:
        bench, make = self.bench, self.make

        async def both(seed: int) -> tuple[Outcomes, Outcomes]:
            """Short ones are cheap, and more of them spare long ones."""
            short = [outcome for index in range(3) for outcome in await bench.ask(make(seed + index + 1, 0))]
            return await bench.ask(make(seed, tokens)), short

        # A mere slip may be the model's, so only a worse failure counts as the first trial.
        known = self.short if first.symptom in BROKEN else ()
        size = f"about {_size(first, tokens):,} tokens"
        bench.doubts.append(f"A reply failed at {size}, with no time left to confirm it. Give a larger --budget.")
        contrast = await bench.confirm((size, "short"), both, [first], against=known)
        if contrast.differs or failed(contrast.control) or len(failed(contrast.suspect)) < len(contrast.suspect):
            bench.doubts.pop()
        if not (contrast.differs and contrast.grave):
            self.sound += [(tokens, outcome) for outcome in contrast.suspect if not outcome.symptom][:1]
            return not contrast.leans or bool(contrast.suspect)
        await self._blame(tokens, contrast)
        return False

    async def _blame(self, tokens: int, contrast: Contrast) -> None:
        """Says what is known at each step, since time may run out in the next."""
        bench, at = self.bench, len(self.bench.findings.causes)
        evidence = f"Replies {in_words(contrast.suspect)} in long conversations, with a cold cache and no load."
        is_cramped = bench.context < min(tokens * _CLOSE, truncation.USUAL_CONTEXT)
        length = contrast.cause("context-length", evidence, widen_context(bench.engine) * is_cramped, Strength.LIKELY)
        quantized = Cause(
            "kv-quantization", Strength.LIKELY, "A quantized KV cache would also fail only in long conversations."
        )
        bench.found(length, quantized)
        if bench.knows_answers:
            long = bench.way(lambda seed: self.make(seed, tokens))
            slips = decoding.slips_of(bench, long, contrast.suspect)
            if (passes := await bench.confirm(decoding.NAMES, slips, contrast.suspect, alpha=0.05)).differs:
                first, *others = decoding.blame(bench, passes, short=False)
                first = replace(first, evidence=f"{evidence} {first.evidence}", arms=contrast.arms + first.arms)
                bench.findings.causes[at:] = [first, *others]
                return
        low, high = self.reached, tokens
        sizes = {low: _size(self.sound[-1][1], low) if self.sound else 0, high: _size(contrast.suspect[0], high)}
        while True:
            where = f"between about {sizes[low]:,} and" if sizes[low] else "before about"
            bench.findings.causes[at] = replace(
                length, evidence=f"{evidence} They break {where} {sizes[high]:,} tokens."
            )
            middle = (low + high) // 2
            if high < max(low, _SHORTEST) * _CLOSE or bench.prompt_in(bench.seconds) < middle:
                break
            (outcome,) = await bench.ask(self.make(bench.seed(), middle))
            low, high = (low, middle) if outcome.symptom else (middle, high)
            sizes[middle] = _size(outcome, middle)
        if (window := bench.setup.sliding_window) and sizes[low] / _CLOSE <= window <= sizes[high]:
            evidence = f"Replies break at about the model's sliding window of {window:,} tokens."
            bench.found(Cause("sliding-window", Strength.LIKELY, evidence))


async def run(bench: Bench) -> None:
    recalls = await _short_recalls(bench) if bench.knows_answers else []
    ladder, tokens = Ladder(bench, recall if recalls else echo, recalls), 0
    ceiling = truncation.ceiling(bench, _LONGEST)
    while (rung := ladder.next_rung(tokens, ceiling)) >= max(tokens * _CLOSE, 1) and await ladder.climb(tokens := rung):
        pass
    if ladder.sound and not bench.has_found("context-length"):
        size = _size(ladder.sound[-1][1], ladder.reached)
        did = "recalled an early line" if ladder.make is recall else "replied soundly"
        bench.rule_out("context-length", f"The model {did} in conversations of up to {size:,} tokens.")
        if size < bench.context * 0.7:
            bench.skip("longer conversations", f"None past {size:,} tokens was tried. A larger --budget goes further.")
    elif not bench.has_found("context-length"):
        bench.skip("context-length", "No longer conversation got a sound reply.")


async def _short_recalls(bench: Bench) -> list[Outcome]:
    """None unless all are right, which takes a capable model, or a server that continues a reply."""
    outcomes = await bench.screen(bench.way(partial(recall, tokens=0), bench.sampling), 2, 3)
    return outcomes if all(outcome.judged and not outcome.symptom for outcome in outcomes) else []


def _size(outcome: Outcome, tokens: int) -> int:
    """The server's count, unless it is too far from ours to be one."""
    counted = outcome.trial.usage.prompt or 0
    return counted if counted > tokens / 3 else tokens
