"""Puts the guard before a real engine, with a first attempt that is played back, so that it fails for certain."""

import asyncio
import contextlib
import json
from collections import Counter

import aiohttp
from aiohttp import web

from benchmarks.healing.engines import AT_ONCE, chunks, delta_of
from rerail.proxy.app import Proxy
from rerail.proxy.server import listening
from rerail.proxy.settings import load
from testbed.dialects import sse

TOKENS_A_SECOND = 50
CASE = "X-Case"


class Replayer:
    """Plays a case's deltas for its first attempts, and passes every other request on to the engine."""

    def __init__(self, http, url):
        self.cases, self.attempts = {}, Counter()
        self._http, self._url = http, url
        self.app = web.Application()
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _handle(self, request):
        body, number = await request.read(), request.headers.get(CASE)
        if number and b'"stream":true' in body.replace(b'": ', b'":'):
            self.attempts[number] += 1
            if deltas := self.cases[number](self.attempts[number], json.loads(body), request.path):
                return await self._play(request, deltas)
        headers = {"Content-Type": "application/json"}
        async with self._http.request(request.method, self._url + request.path, data=body, headers=headers) as reply:
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            with contextlib.suppress(ConnectionError):
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
        return response

    async def _play(self, request, deltas):
        native = request.path.startswith("/api/")
        response = web.StreamResponse(
            headers={"Content-Type": "application/x-ndjson" if native else "text/event-stream"}
        )
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for delta in deltas:
                event = {"response": delta, "done": False} if native else {"choices": [{"delta": {"content": delta}}]}
                await response.write(json.dumps(event).encode() + b"\n" if native else sse(event))
                await asyncio.sleep(1 / TOKENS_A_SECOND)
            await response.write(sse({"choices": [{"delta": {}, "finish_reason": "length"}]}))
        return response


@contextlib.asynccontextmanager
async def guarded(url, engine, **options):
    """Gives a function that sends a request through the guard, and returns the text, its ending and the note.

    Its `played` takes an attempt's number, body and path, and returns the deltas to play, or None for the engine.
    """
    connector, slots = aiohttp.TCPConnector(force_close=True, limit=0), asyncio.Semaphore(AT_ONCE)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        replayer = Replayer(http, url)

        async def send(body, played):
            replayer.cases[number := str(len(replayer.cases))] = played
            got = {"text": "", "ending": "error", "note": {}}
            async with slots:
                async for chunk in chunks(http, guard, body, headers={CASE: number}):
                    got["text"] += delta_of(chunk)
                    got["note"] = chunk.get("rerail", got["note"])
                    got["ending"] = (
                        next((c.get("finish_reason") for c in chunk.get("choices", ())), None) or got["ending"]
                    )
            return got

        async with listening(replayer.app) as upstream:
            proxy = Proxy(
                load(None, {"upstream": upstream, "engine": engine, "retry_share": 1, **options}), lambda _: None
            )
            async with listening(proxy.app) as guard:
                yield send
