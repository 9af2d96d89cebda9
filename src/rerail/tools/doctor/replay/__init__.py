"""A request that really failed: replayed for a rate, varied for a cause, and shrunk for the bug report."""

from collections.abc import Iterator

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import Request
from rerail.report import Rate
from rerail.tools.doctor.context import Experiment, ExperimentContext, TrialFactory
from rerail.tools.doctor.experiments.decoding import about_drafts
from rerail.tools.doctor.findings import HINT, LIKELY, Case, Cause, CauseId, Doubt, ranked
from rerail.tools.doctor.outcome import Outcome, Outcomes, arm, failed, in_words, rate, typical
from rerail.tools.doctor.request_file import FailingRequest

_MOST_REPLAYS, _ENOUGH_FAILURES = 40, 5
_WARMING_TURNS = 8
_ALWAYS_VARIED: tuple[CauseId, ...] = ("prefix-cache", "sampling")  # in a chat
_FEWEST_TOKENS = 1024  # that a reply may always take
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")


class Replay:
    """Sends the user's request on its own API, and keeps the outcomes that its variations are held against."""

    def __init__(self, failing: FailingRequest, context: ExperimentContext, *, may_quote: bool) -> None:
        self.failing, self._context, self.may_quote = failing, context, may_quote
        self.request = CODECS[failing.request.path].request(failing.request.body)
        self.outcomes: list[Outcome] = []
        self.remedy = ""  # the first that was measured to help
        self.smallest: Case | None = None
        self.tried: set[CauseId] = set()  # by a changed request
        self.ruled_out: set[CauseId] = set()  # since that request failed too
        self._whole = False
        self._longest = _FEWEST_TOKENS

    @property
    def rate(self) -> Rate:
        return rate(self.outcomes)

    @property
    def is_reproduced(self) -> bool:
        return self.rate.failures >= 2

    def case(self, seed: int | None, request: Request | None = None, *, warmed: bool = False) -> Case:
        """Makes a case of the request, or of a changed one. If `warmed`, its earlier turns are sent first."""
        path, body = request or self.failing.request
        body = body | {"model": self._context.dialect.server.model}
        # A request that fixes its seed gets another each time, or all its trials would be one.
        if seed is not None and "seed" in body:
            body["seed"] = seed
        if seed is not None and "seed" in body.get("options", ()):
            body["options"] = body["options"] | {"seed": seed}
        earlier = _earlier_turns(path, body) if warmed else []
        return Case(path, (*earlier, body), private=True, whole=self._whole or self._context.dialect.whole)

    async def send(self, case: Case) -> list[Outcome]:
        return await self._context.send(case, self._longest)

    def trials(self, request: Request | None = None) -> TrialFactory:
        return lambda seed: self.send(self.case(seed, request))

    async def measure(self, context: ExperimentContext) -> Experiment:
        """Replays the request for its rate of failure. If it never fails alone, sends copies side by side."""
        self._longest = max(_FEWEST_TOKENS, context.tokens_written_in(context.seconds_left))
        self.outcomes += await self.send(self.case(None, warmed=self.request.has_history))
        if not self.outcomes[0].judged and self.outcomes[0].trial.status >= 400:
            refusal = self.outcomes[0].trial
            said = refusal.error if self.may_quote else f"status {refusal.status}; --private shows its message"
            yield Doubt(f"The server refused your request ({said}).")
            return
        for done in range(1, _MOST_REPLAYS):
            if (done >= 3 and context.seconds_left <= 0) or (done >= 10 and self.rate.failures >= _ENOUGH_FAILURES):
                break
            if done == _MOST_REPLAYS // 2 and not self.request.stream and not self.rate.failures:
                self._whole = True  # as it was first sent, which may matter
            self.outcomes += await self.send(self.case(context.seed()))
        if self.rate.failures or context.seconds_left <= 0:
            return

        async def loaded(seed: int) -> Outcomes:
            copies = [self.case(seed + copy) for copy in range(context.concurrency * 3 // 2)]
            return await self.send(context.side_by_side(copies))

        async def alone(seed: int) -> Outcomes:
            return [one for copy in range(context.concurrency) for one in await self.send(self.case(seed + copy))]

        if failed(screened := await context.screen(loaded, 1, 4)):
            contrast = await context.compare({f"{context.concurrency} at once": loaded, "alone": alone}, screened)
            if contrast.differs:
                yield contrast.cause("concurrency", "Your request fails only when copies of it run side by side.")

    async def conclude(self, in_files: list[Cause]) -> Experiment:
        """If no experiment has explained the failure, blames a fault in the files, or else a lead or the model."""
        if self._context.has_found() or not self.rate.replies:
            return
        if not self.is_reproduced:
            seen = "came back only once" if self.rate.failures else "was not reproduced"
            yield Doubt(f"The failure {seen} in {self.rate.replies} replays of your request. It may be rare.")
            return
        evidence = f"Replies to your request {in_words(self.outcomes)}, and no cause in the request or cache was shown."
        arms, case = (arm("as sent", self.outcomes),), self.smallest or typical(self.outcomes).example
        if self.request.bare and "raw-completion" not in self.ruled_out:
            untried = "It is a bare prompt, and the budget ran out before it was fully tried as a chat message."
            evidence = f"Replies to your request {in_words(self.outcomes)}. {untried}"
            yield Cause("raw-completion", LIKELY, evidence, arms=arms, case=case)
            return
        if faults := [cause for cause in ranked(in_files) if cause.strength > HINT and cause.id != "setting-ignored"]:
            yield Cause(faults[0].id, LIKELY, evidence, faults[0].fix, arms, case)
            return
        if leads := [cause for cause in ranked(in_files) if case.symptom in cause.lead.symptoms]:
            yield Cause(
                leads[0].id, LIKELY, "Others have reported this symptom from such a setup.", leads[0].fix, case=case
            )
        yield Cause("model", LIKELY, evidence, self.remedy, arms, case)
        yield list(self._rivals_of_the_model())

    def _rivals_of_the_model(self) -> Iterator[Cause]:
        """Yields the causes that neither the files nor a changed request have ruled out."""
        for cause in self._context.left_open("weight-quantization", "kv-quantization"):
            yield Cause(cause, LIKELY, "Quantization makes such failures more frequent.")
        for cause in _ALWAYS_VARIED:
            if cause not in self.tried and not self.request.raw:
                yield Cause(cause, LIKELY, "The run ended before this was tried. Give a larger --budget.")
        if (acceptance := self._context.baseline.draft_acceptance) is not None:
            drafts = f"{about_drafts(acceptance)} Loops raise that rate, so it rules nothing out."
            yield Cause("speculation", LIKELY, drafts)


def _earlier_turns(path: str, body: Json) -> list[Json]:
    """Returns the requests that led to this one, or itself if none did, each for the shortest reply."""
    key = "input" if "input" in body else "messages"
    turns = body[key] if isinstance(body.get(key), list) else []
    is_reply = [turn.get("role") == "assistant" or turn.get("type") in ("reasoning", "function_call") for turn in turns]
    ends = [at for at in range(1, len(turns)) if is_reply[at] and not is_reply[at - 1]]
    usual_limit = "max_output_tokens" if key == "input" else "max_tokens"
    brief: Json = {name: 1 for name in _LIMITS if name in body} or {usual_limit: 16}
    if path.startswith("/api/"):
        brief = {"options": body.get("options", {}) | {"num_predict": 1}}
    step = len(ends) // _WARMING_TURNS + 1
    return [body | brief | {key: turns[:end]} for end in ends[::-step][::-1]] or [body | brief]
