"""Tells a broken server from bad prompts, by asking it questions that no model finds hard."""

import asyncio
import logging
import os
from collections import OrderedDict
from time import monotonic

from rerail.guard.healing.judge import ReplyJudge
from rerail.guard.healing.policy import Policy
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT
from rerail.proxy.client import Client
from rerail.proxy.service.shared import Shared

CONVERSATIONS, WITHIN = 3, 600  # this many must have failed in these seconds, before a canary is sent
EVERY = 5  # seconds between rounds of canaries
CANARIES = ("What is the capital of France?", "Say hello.", "Name one kind of fruit.")
_CANARY_TOKENS, _CANARY_SECONDS = 400, 120
_CANARY_POLICY = Policy(mode="observe", sensitivity="high", kinds=("loop", "garble"))

log = logging.getLogger("rerail")


class HealthCheck:
    """Marks each model as sick while it fails the canaries, and the upstream while all of them do.

    `client` has the operator's key.
    """

    def __init__(self, shared: Shared, on_sick: str | None, client: Client) -> None:
        self._shared, self._on_sick, self._client = shared, on_sick, client
        self._failures: OrderedDict[str, tuple[float, str]] = OrderedDict()  # by conversation, the oldest first
        self._suspects: list[str] = []  # the models that failed last, once enough conversations have

    def note_failure(self, model: str, conversation: str) -> None:
        self._failures.pop(conversation, None)
        self._failures[conversation] = monotonic(), model
        if len(self._failures) >= CONVERSATIONS:
            models = [model for _, model in reversed(self._failures.values())]
            _, (first_time, _) = self._failures.popitem(last=False)
            if monotonic() - first_time < WITHIN:
                self._suspects = models

    async def watch(self) -> None:
        shared = self._shared
        async with asyncio.TaskGroup() as commands:
            while True:
                await asyncio.sleep(EVERY)
                if not self._suspects and not shared.sick and not shared.sick_models:
                    continue
                sick = await self._every_model_fails()
                if sick is False:
                    self._suspects = []
                    self._failures.clear()
                if sick is not None and shared.sick.set(sick):
                    log.warning("The upstream %s.", "is sick: it fails simple questions" if sick else "is ready again")
                    if sick and self._on_sick:
                        commands.create_task(_run_command(self._on_sick))

    async def _every_model_fails(self) -> bool | None:
        """Asks every suspect, and then the other models until one does not fail. None if none of them answers."""
        suspects = dict.fromkeys(self._shared.sick_models + self._suspects)
        verdicts = {model: await self._check(model) for model in suspects}
        listed = (await self._client.ask("/v1/models")).json.get("data") or ()
        served = [str(model.get("id")) for model in listed if isinstance(model, dict)]
        if not served and not suspects:
            served = [""]
        for model in served:
            if model not in verdicts and False not in verdicts.values():
                verdicts[model] = await self._check(model)
        answered = [fails for fails in verdicts.values() if fails is not None]
        return all(answered) if answered else None

    async def _check(self, model: str) -> bool | None:
        """Asks one model, and publishes the result. Without an answer, nobody is refused."""
        fails = await self._model_fails(model)
        if self._shared.set_model_sick(model, bool(fails)):
            if fails:
                log.warning("%r fails simple questions. Its requests get status 503, except in observe mode.", model)
            else:
                log.warning("%r no longer fails the health check, and gets requests again.", model)
        return fails

    async def _model_fails(self, model: str) -> bool | None:
        """True only if it fails every canary, and None if the server does not answer."""
        for question in CANARIES:
            messages = [{"role": "user", "content": question}]
            body = {"model": model, "messages": messages, "max_tokens": _CANARY_TOKENS, "stream": True}
            answer = await self._client.ask(CHAT, body, _CANARY_SECONDS)
            if answer.status in (401, 403):
                log.warning("The upstream refuses the health check's questions. Give its key in RERAIL_API_KEY.")
            if 400 <= answer.status < 500:
                return False  # asking again would not help, and readiness must not stick
            fails = _is_failure(body, answer.text) if answer.status == 200 else None
            if not fails:
                return fails
        return True


def _is_failure(body: Json, stream: str) -> bool | None:
    """Judges a streamed chat reply as the guard would. None if it is an error that says nothing of the model."""
    judge = ReplyJudge(CODECS[CHAT].request(body), _CANARY_POLICY)
    for frame in CODECS[CHAT].reader().feed(stream.encode()):
        judge.read(frame, [])
    judge.close(cleanly=True)
    if judge.failures or judge.warnings:
        return True
    return False if judge.complete else None


async def _run_command(command: str) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith("RERAIL_")}  # they hold keys
    try:
        process = await asyncio.create_subprocess_shell(command, env=env)
        log.warning("The --on-sick command ended with status %d.", await process.wait())
    except OSError as error:
        log.error("The --on-sick command could not be run: %s.", error)
