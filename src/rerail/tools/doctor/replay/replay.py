"""The user's request on its own API, a conversation turn by turn so that the cache grows as it did."""

from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest, Request
from rerail.report import Rate
from rerail.tools.doctor.bench import Bench, Way, in_turn
from rerail.tools.doctor.findings import Case, Cause, Strength
from rerail.tools.doctor.outcome import Outcome, Outcomes, arm, failed, in_words, typical
from rerail.tools.doctor.request_file import Given

_MOST = 40  # replays
_ENOUGH_FAILURES = 5
_WARMING_TURNS = 8
_SHORTEST_PATIENCE = 1024  # tokens
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")


@dataclass
class Replay:
    given: Given
    outcomes: list[Outcome] = field(default_factory=list)
    whole: bool = False
    longest: int | None = None
    mitigation: str = ""
    smallest: Case | None = None

    @cached_property
    def ask(self) -> ClientRequest:
        return CODECS[self.given.request.path].request(self.given.request.body)

    @property
    def rate(self) -> Rate:
        tally = arm("", self.outcomes)
        return Rate(tally.failures, tally.trials)

    def case(self, bench: Bench, request: Request, seed: int | None = None, *, warmed: bool = False) -> Case:
        """A request that fixes its seed gets another each time, or all its trials would be one."""
        body: Json = request.body | {"model": bench.dialect.server.model}
        if seed is not None and "seed" in body:
            body["seed"] = seed
        if seed is not None and "seed" in body.get("options", ()):
            body["options"] = body["options"] | {"seed": seed}
        earlier = _earlier_turns(request.path, body) if warmed else []
        return Case(request.path, (*earlier, body), private=True, whole=self.whole or bench.dialect.whole)

    async def send(self, bench: Bench, case: Case) -> list[Outcome]:
        return await bench.play(case, self.longest)

    def way(self, bench: Bench, request: Request | None = None) -> Way:
        return lambda seed: self.send(bench, self.case(bench, request or self.given.request, seed))

    async def measure(self, bench: Bench) -> None:
        self.longest = max(_SHORTEST_PATIENCE, bench.tokens_in(bench.seconds))
        self.outcomes += await self.send(bench, self.case(bench, self.given.request, warmed=self.ask.has_history))
        if not self.outcomes[0].judged and self.outcomes[0].trial.status >= 400:
            bench.doubts.append(f"The server refused your request ({self.outcomes[0].trial.error}).")
            return
        for done in range(1, _MOST):
            if done >= 3 and (bench.seconds <= 0 or (done >= 10 and self.rate.failures >= _ENOUGH_FAILURES)):
                break
            self.whole |= done == _MOST // 2 and not self.ask.stream and not self.rate.failures
            self.outcomes += await self.way(bench)(bench.seed())
        if not self.rate.failures:
            await self._under_load(bench)

    async def _under_load(self, bench: Bench) -> None:
        async def loaded(seed: int) -> Outcomes:
            cases = [self.case(bench, self.given.request, seed + copy) for copy in range(bench.concurrency * 3 // 2)]
            bodies = tuple(case.bodies[0] for case in cases)
            return await self.send(bench, replace(cases[0], bodies=bodies, concurrency=bench.concurrency))

        async def alone(seed: int) -> Outcomes:
            return [outcome for copy in range(bench.concurrency) for outcome in await self.way(bench)(seed + copy)]

        if bench.seconds > 0 and failed(screened := await bench.screen(loaded, 1, 4)):
            contrast = await bench.confirm((f"{bench.concurrency} at once", "alone"), in_turn(loaded, alone), screened)
            if contrast.differs:
                bench.found(
                    contrast.cause("concurrency", "Your request fails only when copies of it run side by side.")
                )

    def conclude(self, bench: Bench, in_files: list[Cause]) -> None:
        """What remains, once every experiment has had its chance. A fault in the files goes before any guess."""
        if bench.has_found() or not self.rate.replies:
            return
        if self.rate.failures < 2:
            seen = "failed once" if self.rate.failures else "was not reproduced"
            bench.doubts.append(
                f"Your request's failure {seen} in {self.rate.replies} replays, which does not clear it."
            )
            return
        evidence = f"Replies to your request {in_words(self.outcomes)}, and no cause in the request or cache was shown."
        arms, case = (arm("as sent", self.outcomes),), self.smallest or typical(self.outcomes).exhibit
        if faults := [cause for cause in in_files if cause.strength > Strength.HINT and cause.id != "setting-ignored"]:
            bench.found(Cause(faults[0].id, Strength.LIKELY, evidence, faults[0].fix, arms, case))
            return
        bench.found(
            Cause("model", Strength.LIKELY, evidence, self.mitigation, arms, case),
            Cause("weight-quantization", Strength.LIKELY, "Coarse weights make such failures more frequent."),
            Cause("kv-quantization", Strength.LIKELY, "A quantized KV cache makes them more frequent as chats grow."),
        )
        if acceptance := bench.findings.setup.get("Draft acceptance"):
            drafts = (
                f"The server drafts, and accepts {acceptance}. A high rate is a result of loops, and clears nothing."
            )
            bench.found(Cause("speculation", Strength.LIKELY, drafts))


def _earlier_turns(path: str, body: Json) -> list[Json]:
    """The requests that led to this one, or itself if none did, each for the shortest reply."""
    key = "input" if "input" in body else "messages"
    turns = body[key] if isinstance(body.get(key), list) else []
    is_ours = [turn.get("role") == "assistant" or turn.get("type") in ("reasoning", "function_call") for turn in turns]
    ends = [at for at in range(1, len(turns)) if is_ours[at] and not is_ours[at - 1]]
    brief: Json = {name: 1 for name in _LIMITS if name in body} or {_LIMITS[2 if key == "input" else 0]: 16}
    if path.startswith("/api/"):
        brief = {"options": body.get("options", {}) | {"num_predict": 1}}
    step = len(ends) // _WARMING_TURNS + 1
    return [body | brief | {key: turns[:end]} for end in ends[::-step][::-1]] or [body | brief]
