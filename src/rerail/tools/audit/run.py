"""Sends the rounds of an audit, and scores each reply."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from random import Random
from time import monotonic

from rerail.report import counted
from rerail.tools.audit.endpoints import endpoint_of
from rerail.tools.audit.endpoints.endpoint import REPLY_TOKENS, Endpoint, NoScores, PrefillEndpoint
from rerail.tools.audit.reply import Generation, Reply
from rerail.tools.audit.result import LIMIT, Result
from rerail.tools.audit.workload import BUILT_IN, LENGTHS, Round, Sample, Workload
from rerail.tools.errors import ToolError
from rerail.tools.trials.prompts import Prompts
from rerail.tools.trials.server import Server

_SAMPLES = 48
_CONTEXT = 2048  # tokens, of the longest built-in prompt
_FILLED = 0.7  # of the server's context, since the lengths of prompts are estimates
_ERRORS_TO_GIVE_UP = 3  # before any reply
_HUNG = 10  # times the longest wait for an answer so far
_SECONDS_FOR_TEXTS = 10
_STAGGER = 0.1  # of the time that a reply takes, between the starts of requests under load
_PROBE_TEXT = "Hello, world! It's 3.14159 × 1000 = 3141.59.\n\n    def größe(self):\treturn '你好' # мир 🙂"
_PROBE_CHAT = {"messages": [{"role": "user", "content": "Hello."}]}
_NO_PREFILL = (
    "This server cannot score given tokens, so each reply was compared only with a second run of itself. "
    "Give a trusted server of the same kind as --reference, or serve the model with vLLM, SGLang or llama.cpp."
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    samples: int | None = None  # None is `_SAMPLES` and at least two rounds, or fewer once drift is shown
    context: int | None = None  # None is `_CONTEXT` for built-in prompts, and all that fits for the user's
    concurrency: int = 8
    budget: float = 600  # seconds
    limit: float = LIMIT
    paths: Sequence[Path] = ()
    fields: Sequence[str] = ()
    seed: int | None = None

    @property
    def round_size(self) -> int:
        return 3 * LENGTHS + self.concurrency


class Audit:
    """`result` holds what was found so far, however `run` ends."""

    def __init__(self, server: Server, reference: Server | None, settings: Settings) -> None:
        self._server, self._settings = endpoint_of(server), settings
        self._scorer = endpoint_of(reference) if reference else self._server
        self._samples = settings.samples or max(_SAMPLES, 2 * settings.round_size)
        self._reply_seconds, self._answer_times = 0.0, [monotonic()]
        self.on_progress: Callable[[str, int], None] = lambda stage, replies: None
        self.result = Result(settings.limit, bool(reference), self._server.samples_plainly)
        self.result.setup["Server"] = _described(server)
        self.result.setup["Scorer"] = _described(reference) if reference else "The server itself"
        if not reference and not isinstance(self._server, PrefillEndpoint):
            self.result.obstacle = _NO_PREFILL

    async def run(self) -> Result:
        try:
            await asyncio.wait_for(self._rounds(), self._settings.budget)
        except TimeoutError:
            self._note_the_stop("The budget ran out")
        except asyncio.CancelledError:
            self._note_the_stop("The audit was interrupted")
            raise
        if worst := self.result.worst:
            with suppress(NoScores, TimeoutError):
                texts = self._server.texts(worst.generation.tokens)
                self.result.worst_texts = await asyncio.wait_for(texts, _SECONDS_FOR_TEXTS)
        return self.result

    def _note_the_stop(self, reason: str) -> None:
        self.result.stopped = f"{reason} after {len(self.result.replies):,} of {self._samples:,} replies."
        waits = [later - earlier for earlier, later in pairwise(self._answer_times)]
        if waits and monotonic() - self._answer_times[-1] > _HUNG * max(waits):
            self.result.errors.append("The server stopped answering.")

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
            raise ToolError(f"Cannot compare the two tokenizers. {error} {error.said}".strip()) from None
        if not same_tokens:
            raise ToolError(
                "The two servers have different tokenizers, so one cannot score the other's tokens. "
                "Give a --reference that serves the same model."
            )

    async def _workload(self) -> Workload:
        settings, random = self._settings, Random(self._settings.seed)
        lengths = [await endpoint.server.context_length() for endpoint in {self._server, self._scorer}]
        room = int(_FILLED * min(lengths)) - REPLY_TOKENS
        workload = Workload(random, min(room, settings.context or _CONTEXT))
        if settings.paths:
            prompts = Prompts(settings.paths, settings.fields)
            self.result.sources = prompts.sources
            if left_out := workload.use(prompts, min(room, settings.context or room), self._samples):
                self.result.setup["Left out"] = f"{counted(left_out, 'prompt')} with an image, or too long"
        return workload

    async def _rounds(self) -> None:
        result = self.result
        if result.has_reference:
            await self._check_reference()
        workload = await self._workload()
        while left := self._samples - len(result.replies) - len(result.errors):
            before = len(result.replies)
            await self._send(workload.round(min(left, self._settings.round_size)))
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
            self._lose(self._server, sample, error)
            return None
        self._answer_times.append(monotonic())
        self._reply_seconds = monotonic() - began
        return generation

    async def _score(self, sample: Sample, generation: Generation | None) -> None:
        if not generation:
            return
        score = self._scorer.score_as_reference if self.result.has_reference else self._scorer.score
        try:
            reply = Reply(sample, generation, await score(sample, generation))
        except NoScores as error:
            self._lose(self._scorer, sample, error)
            return
        self._answer_times.append(monotonic())
        if reply.divergences:
            self.result.replies.append(reply)
        else:
            silent = self._server if any(reply.scores) else self._scorer
            self._lose(silent, sample, NoScores("A reply came with no logprobs."))

    def _lose(self, endpoint: Endpoint, sample: Sample, error: NoScores) -> None:
        """Counts a sample that gave nothing. If none has worked yet, the server's setup is the likely cause."""
        said = f"It said: {error.said.rstrip('.')}." if error.said else ""
        detail = said if sample.origin == BUILT_IN else f"The prompt is from {sample.origin}."
        way_out = "" if self.result.replies else endpoint.way_out
        self.result.errors.append(" ".join(filter(None, (str(error), detail, way_out))))


def _described(server: Server) -> str:
    return f"{server.model} on {server.engine.name} {server.engine.version}".strip() + f", at {server.client.url}"
