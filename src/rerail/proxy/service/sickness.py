"""Tells a server that stays broken from prompts that are bad: the first fails questions that no model finds hard."""

import asyncio
import logging
import os
from collections import OrderedDict
from time import monotonic

from rerail.guard.engines.client import Client
from rerail.guard.engines.identify import identify
from rerail.guard.healing import Observer, Policy
from rerail.guard.wire import CODECS
from rerail.guard.wire.request import CHAT
from rerail.proxy.outcome import Outcome
from rerail.proxy.service.shared import Shared

CONVERSATIONS, WITHIN = 3, 600  # this many must have failed in these seconds, before a canary is sent
EVERY = 5  # seconds between canaries
CANARIES = ("What is the capital of France?", "Say hello.", "Name one kind of fruit.")
_SIGNS = ("loop", "garble", "empty")  # runaways and leaks come from settings, which a restart does not mend
_CANARY_TOKENS, _CANARY_SECONDS = 400, 120

log = logging.getLogger("rerail")


class Sickness:
    def __init__(self, shared: Shared, on_sick: str | None, client: Client) -> None:
        self._shared, self._on_sick = shared, on_sick
        self._own_key = bool(client.headers)
        self._client, self._model = client, ""
        self._failed: OrderedDict[str, float] = OrderedDict()
        self._news = asyncio.Event()

    def note(self, outcome: Outcome) -> None:
        # Raw prompts may be meant for a base model, which would fail the canaries.
        if outcome.ask.raw or not any(incident.failure.kind in _SIGNS for incident in outcome.incidents):
            return
        self._failed.pop(outcome.route.conversation, None)
        self._failed[outcome.route.conversation] = monotonic()
        if len(self._failed) > CONVERSATIONS:
            self._failed.popitem(last=False)
        self._model = outcome.ask.model
        if not self._own_key:
            keys = {
                k: v for k, v in outcome.route.client.headers.items() if k.lower() in ("authorization", "x-api-key")
            }
            self._client = self._client._replace(headers=keys)
        if len(self._failed) == CONVERSATIONS and monotonic() - next(iter(self._failed.values())) < WITHIN:
            self._news.set()

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as commands:
            while True:
                if self._news.is_set() or self._shared.sick:
                    self._news.clear()
                    sick = await self._examine()
                    if sick is False:
                        self._failed.clear()
                    if sick is not None and self._shared.set_sick(sick):
                        verdict = "is sick: %r fails simple questions too" if sick else "has recovered: %r answers"
                        log.warning(f"The upstream {verdict}.", self._model)
                        if sick and self._on_sick:
                            commands.create_task(self._run(self._on_sick))
                await asyncio.sleep(EVERY)

    async def _examine(self) -> bool | None:
        """Sick only if every canary fails, and None if the server does not answer them."""
        if not self._model and (identity := await identify(self._client)):  # another worker found it sick
            self._model = next(iter(identity.models), "")
        for question in CANARIES:
            if not (fails := await self._fails(question)):
                return fails
        return True

    async def _fails(self, question: str) -> bool | None:
        codec, messages = CODECS[CHAT], [{"role": "user", "content": question}]
        body = {"model": self._model, "messages": messages, "max_tokens": _CANARY_TOKENS, "stream": True}
        answer = await self._client.ask(CHAT, body, _CANARY_SECONDS)
        if answer.status != 200:
            return None
        observer = Observer(codec.request(body), Policy(sensitivity="high"))
        observer.receive(codec.reader().feed(answer.text.encode()), 0)
        observer.close(0, None)
        if any(incident.failure.kind in (*_SIGNS, "suspect") for incident in observer.incidents()):
            return True
        return False if observer.complete else None

    async def _run(self, command: str) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith("RERAIL_")}  # they hold keys
        try:
            process = await asyncio.create_subprocess_shell(command, env=env)
            log.warning("The --on-sick command ended with status %d.", await process.wait())
        except OSError as error:
            log.error("The --on-sick command could not be run: %s.", error)
