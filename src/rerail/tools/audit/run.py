"""Sends the rounds of an audit, and scores each reply."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from time import monotonic

from rerail.tools.audit.endpoints import endpoint_of
from rerail.tools.audit.endpoints.endpoint import REPLY_TOKENS, Endpoint, NoScores, PrefillEndpoint
from rerail.tools.audit.reply import Generation, Reply
from rerail.tools.audit.result import LIMIT, Result
from rerail.tools.audit.workload import LENGTHS, BuiltIn, Own, Round, Sample, Workload
from rerail.tools.errors import ToolError
from rerail.tools.trials.prompts import Prompts
from rerail.tools.trials.server import Server

SAMPLES = 48
_CONTEXT = 2048  # tokens, of the longest built-in prompt
_FILLED = 0.7  # of the server's context, since the lengths of prompts are estimates
_ERRORS_TO_GIVE_UP = 3  # before any reply
_STAGGER = 0.1  # of the time that a reply takes, between the starts of requests under load
_PROBE_TEXT = "Hello, world! It's 3.14159 × 1000 = 3141.59.\n\n    def größe(self):\treturn '你好' # мир 🙂"
_PROBE_CHAT = {"messages": [{"role": "user", "content": "Hello."}]}
_NO_PREFILL = (
    "This server cannot score given tokens, so each reply was compared only with a second run of itself. "
    "Give a trusted server of the same kind as --reference, or serve the model with vLLM, SGLang or llama.cpp."
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    samples: int | None = None  # None is `SAMPLES`, or fewer once drift is shown
    context: int | None = None  # None is `_CONTEXT` for built-in prompts, and all that fits for the user's
    concurrency: int = 8
    budget: float = 600  # seconds
    limit: float = LIMIT
    paths: Sequence[Path] = ()
    fields: Sequence[str] = ()
    seed: int | None = None


class Audit:
    """`result` holds what was found so far, however `run` ends."""

    def __init__(self, server: Server, reference: Server | None, settings: Settings) -> None:
        self._server, self._scorer, self._settings = endpoint_of(server), endpoint_of(reference or server), settings
        self._reply_seconds = 0.0
        self.on_progress: Callable[[str, int], None] = lambda stage, replies: None
        self.result = Result(settings.limit, bool(reference), self._server.samples_plainly)
        self.result.setup["Server"] = _described(server)
        self.result.setup["Scorer"] = _described(reference) if reference else "The server itself"
        if not reference and not isinstance(self._server, PrefillEndpoint):
            self.result.obstacle = _NO_PREFILL

    async def run(self) -> Result:
        if self.result.has_reference:
            await self._check_reference()
        workload = await self._workload()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._rounds(workload), self._settings.budget)
        if worst := self.result.worst:
            with suppress(NoScores):
                self.result.worst_texts = await self._server.texts(worst.generation.tokens)
        return self.result

    async def _check_reference(self) -> None:
        server, reference = self._server, self._scorer
        if not (isinstance(server, PrefillEndpoint) and isinstance(reference, PrefillEndpoint)):
            if type(server) is not type(reference):
                raise ToolError(
                    "One of the two servers takes no token ids, so the reference must run the same engine. "
                    "Only vLLM, SGLang and llama.cpp can score each other."
                )
            return
        try:
            same_tokens = await server.tokenize(_PROBE_TEXT) == await reference.tokenize(_PROBE_TEXT)
            self.result.other_template = await server.render(_PROBE_CHAT) != await reference.render(_PROBE_CHAT)
        except NoScores as error:
            raise ToolError(f"Cannot compare the two tokenizers. {error}") from None
        if not same_tokens:
            raise ToolError(
                "The two servers have different tokenizers, so one cannot score the other's tokens. "
                "Give a --reference that serves the same model."
            )

    async def _workload(self) -> Workload:
        settings, random = self._settings, Random(self._settings.seed)
        lengths = [await endpoint.server.context_length() for endpoint in (self._server, self._scorer)]
        room = int(_FILLED * min(lengths)) - REPLY_TOKENS
        if not settings.paths:
            return BuiltIn(random, min(room, settings.context or _CONTEXT))
        prompts = Prompts(settings.paths, settings.fields)
        self.result.sources = prompts.sources
        return Own(random, min(room, settings.context or room), prompts, settings.samples or SAMPLES)

    async def _rounds(self, workload: Workload) -> None:
        result, samples = self.result, self._settings.samples or SAMPLES
        while left := samples - len(result.replies) - len(result.errors):
            before = len(result.replies)
            await self._send(workload.round(min(left, 3 * LENGTHS + self._settings.concurrency)))
            if len(result.replies) == before or (not self._settings.samples and result.verdict == "drift"):
                break

    async def _send(self, round: Round) -> None:
        for sample in round.alone:
            if not self.result.replies and len(self.result.errors) >= _ERRORS_TO_GIVE_UP:
                return
            self.on_progress("Replies that run alone", len(self.result.replies))
            await self._score(sample, await self._generate(sample))
        self.on_progress("Replies under load", len(self.result.replies))
        # Requests start while others decode, as in real traffic. They are scored once the load is over.
        pause = _STAGGER * self._reply_seconds
        generations = await asyncio.gather(*(self._generate(s, at * pause) for at, s in enumerate(round.together)))
        for sample, generation in zip(round.together, generations, strict=True):
            await self._score(sample, generation)

    async def _generate(self, sample: Sample, delay: float = 0) -> Generation | None:
        await asyncio.sleep(delay)
        began = monotonic()
        try:
            generation = await self._server.generate(sample)
        except NoScores as error:
            self._lose(self._server, str(error))
            return None
        self._reply_seconds = monotonic() - began
        return generation

    async def _score(self, sample: Sample, generation: Generation | None) -> None:
        if not generation:
            return
        try:
            reply = Reply(sample, generation, await self._scorer.score(sample, generation))
        except NoScores as error:
            self._lose(self._scorer, str(error))
            return
        if reply.divergences:
            self.result.replies.append(reply)
        else:
            self._lose(self._scorer if not any(reply.scores) else self._server, "A reply came with no logprobs.")

    def _lose(self, endpoint: Endpoint, reason: str) -> None:
        """Counts a sample that gave nothing. If none has worked yet, the server's setup is the likely cause."""
        self.result.errors.append(reason if self.result.replies else f"{reason} {endpoint.way_out}")


def _described(server: Server) -> str:
    return f"{server.model} on {server.engine.name} {server.engine.version}".strip() + f", at {server.client.url}"
