"""One guarded request: carries the guard's decisions out over sockets and time."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

import aiohttp
from aiohttp import web

from rerail.guard.engines import Outgoing
from rerail.guard.engines.drafts import Window
from rerail.guard.healing import Bystander, Guard, Observer, Policy, Retry
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Fail, Frame, Output
from rerail.guard.wire.openai import ChunkReader
from rerail.guard.wire.request import ClientRequest
from rerail.proxy.budget import RetryBudget
from rerail.proxy.downstream import ClientLeft, Downstream
from rerail.proxy.headers import REQUEST_ID, forwarded
from rerail.proxy.intake import Intake
from rerail.proxy.outcome import Outcome
from rerail.proxy.passthrough import relay
from rerail.proxy.route import Route, upstream_failure

TICK = 0.2  # seconds
MAX_WHOLE_REPLY = 256 * 2**20  # bytes of the upstream's stream, all of which wait in memory
_ABOUT_STREAMING = re.compile(rb"\bstream")
_OPENING = 1_024
_REPLY_ID = re.compile(rb'"id": ?"([\w.:-]+)"')

log = logging.getLogger("rerail")


@dataclass
class _Ending:
    broken: Fail | None = None


class Exchange:
    def __init__(
        self,
        request: web.Request,
        ask: ClientRequest,
        policy: Policy,
        route: Route,
        budget: RetryBudget,
        timeout: float,
    ) -> None:
        observing = policy.mode == "observe"
        self._guard: Guard | Bystander = Observer(ask, policy) if observing else Guard(ask, policy)
        self._downstream = Downstream(request, CODECS[ask.original.path], ask)
        self._request, self._ask, self._route, self._observing = request, ask, route, observing
        self._budget, self._timeout = budget, timeout
        self._denied_a_retry = False
        self._opening: bytes | None = None  # of the upstream's reply
        self._heard = monotonic()
        self._silence: asyncio.Timeout | None = None
        self._own_drafts = Window()
        self._acceptance: float | None = None

    async def run(self) -> web.StreamResponse:
        ticker = asyncio.create_task(self._tick())
        try:
            if (unguarded := await self._first_attempt()) is not None:
                return unguarded
            while isinstance(self._guard, Guard) and (retry := self._guard.retry):
                await self._retry(self._guard, retry)
        except ClientLeft:
            pass
        finally:
            ticker.cancel()
        return self._downstream.response()

    def outcome(self) -> Outcome | None:
        """None if the upstream never began a reply, which makes it neither healthy nor failed."""
        if self._opening is None:
            return None
        usage, incidents = self._guard.usage, self._guard.incidents()
        if usage.drafted and not incidents:
            self._route.upstream.drafts.learn(usage.drafted, usage.accepted or 0)
        if self._acceptance is None and usage.drafted:  # too few to act on, but worth telling
            self._acceptance = (usage.accepted or 0) / usage.drafted
        named = self._request.headers.get(REQUEST_ID) or self._downstream.headers.get(REQUEST_ID)
        own = _REPLY_ID.search(self._opening)
        request_id = named or (own[1].decode() if own else "")
        return Outcome(self._ask, self._route, usage, incidents, request_id, self._acceptance, self._denied_a_retry)

    async def _first_attempt(self) -> web.StreamResponse | None:
        """Returns the upstream's answer if that is not a reply to guard, such as an error."""
        route, plain = self._route, Outgoing(*self._ask.original)
        outgoing = plain
        if not self._observing and (self._ask.stream or route.engine.streams(self._ask)):
            outgoing = route.engine.streaming(self._ask.original)
        while True:
            async with self._watching() as ending, route.open(outgoing, self._request.raw_path) as reply:
                self._downstream.headers = forwarded(reply.headers, same_body=False)
                if self._is_guardable(reply):
                    await self._pump(outgoing, reply)
                elif reply.status < 400:
                    return await relay(self._request, reply, same_body=False)
                elif not _ABOUT_STREAMING.search(await reply.read()) or outgoing == plain:
                    return web.Response(status=reply.status, body=await reply.read(), headers=self._downstream.headers)
                else:
                    outgoing = plain  # it may be our additions that were refused
                    continue
            self._read_drafts()
            await self._decide(self._guard.close, monotonic(), ending.broken)
            return None

    def _is_guardable(self, reply: aiohttp.ClientResponse) -> bool:
        streamed = reply.content_type in ("text/event-stream", "application/x-ndjson")
        return reply.status == 200 and (streamed or (reply.content_type == "application/json" and not self._ask.stream))

    async def _retry(self, guard: Guard, retry: Retry) -> None:
        # A whole reply repeats the client's prefill, which would then stand in the prompt twice.
        whole = self._downstream.whole is not None
        route = await self._route.for_retry(retry)
        request = None if whole and self._ask.prefilled and retry.keep else await route.spell(self._ask, retry)
        if request is None:
            return await self._decide(guard.skip, monotonic())
        if not retry.fallback and not self._budget.spend():
            self._denied_a_retry = True
            return await self._decide(guard.close, monotonic(), None)
        outgoing = (
            Outgoing(request.path, request.body | {"stream": False}) if whole else route.engine.streaming(request)
        )
        refused = False
        async with self._watching() as ending, route.open(outgoing) as reply:
            if reply.status == 200:
                route.accepted(retry)
                await self._pump(outgoing, reply)
            else:
                log.warning("The retry with %s was answered with status %d.", retry.change, reply.status)
                refused = reply.status < 500
        if refused:
            return await self._decide(guard.skip, monotonic())
        return await self._decide(self._guard.close, monotonic(), ending.broken)

    async def _pump(self, outgoing: Outgoing, reply: aiohttp.ClientResponse) -> None:
        reader = ChunkReader(outgoing.unasked) if outgoing.openai else CODECS[outgoing.path].reader()
        if reply.content_type == "application/json":
            body = await reply.read()
            self._downstream.whole = self._downstream.whole or body
            self._opening = self._opening or body[:_OPENING]
            return await self._decide(self._guard.receive, [reader.whole(body)], monotonic())
        intake = Intake(reply.content)
        while self._guard.reading:
            chunk = await intake.read(may_nap=self._guard.holding)
            self._heard = now = monotonic()
            self._opening = self._opening or chunk[:_OPENING]
            if not self._ask.stream and reply.content.total_bytes > MAX_WHOLE_REPLY:
                raise aiohttp.ClientPayloadError
            await self._decide(self._guard.receive, reader.feed(chunk) if chunk else reader.close(), now)
            if not chunk:
                break
        return None

    async def _decide(self, step: Callable[..., list[Output]], *arguments: Any) -> None:
        """Sends what a step of the guard lets out. A bug of ours must not break the reply."""
        outputs: list[Output] = []
        try:
            outputs = step(*arguments)
            data = self._downstream.render(outputs) if outputs else b""
        except Exception:
            log.exception("The guard failed; the rest of this reply passes unchecked.")
            data = self._fail_open(outputs)
        if data:
            await self._downstream.write(data)

    def _fail_open(self, outputs: list[Output]) -> bytes:
        failed, self._guard = self._guard, Bystander()
        if failed.rewritten or failed.retry or not failed.reading:
            self._guard.reading = False  # what the upstream has left no longer fits the client's stream
            return self._downstream.render([Fail("rerail failed while it was changing this reply.", 500)])
        frames = [output for output in outputs if isinstance(output, Frame)] + failed.surrender()
        return b"".join(frame.raw for frame in frames)

    @contextlib.asynccontextmanager
    async def _watching(self) -> AsyncIterator[_Ending]:
        """Turns an upstream's failure inside the block into the error for the client."""
        ending = _Ending()
        self._heard = monotonic()
        try:
            async with asyncio.timeout(None) as self._silence:
                yield ending
        except (aiohttp.ClientError, TimeoutError) as error:
            ending.broken = upstream_failure(error)
        finally:
            self._silence = None

    async def _tick(self) -> None:
        with contextlib.suppress(ClientLeft):
            while True:
                await asyncio.sleep(TICK)
                now = monotonic()
                if self._silence and now - self._heard > self._timeout and not self._silence.expired():
                    self._silence.reschedule(0)
                if not self._guard.retry:
                    self._route.upstream.watch_drafts(self._route.client)
                    self._read_drafts()
                await self._decide(self._guard.tick, now)

    def _read_drafts(self) -> None:
        """This request's own acceptance where the engine tells it, else the server's."""
        upstream, usage = self._route.upstream, self._guard.usage
        if usage.drafted:
            self._own_drafts.add(usage.drafted, usage.accepted or 0)
        self._acceptance = self._own_drafts.rate if usage.drafted else upstream.drafts.recent
        if upstream.drafts.looks_like_a_loop(self._acceptance):
            self._guard.hurry()
