"""An upstream that says what it is told to: for faults, and for engines that cannot run here."""

import asyncio
import json
from dataclasses import dataclass, field, replace

from aiohttp import web

from testbed.dialects import STREAMS, WHOLES, sse
from testbed.refusals import refusal, serves


@dataclass
class Seen:
    path: str
    body: dict
    headers: dict
    raw: bytes
    query: str = ""
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    async def was_aborted(self):
        return await asyncio.wait_for(self.closed.wait(), 5)

    @property
    def prefill(self):
        last = self.body["messages"][-1]
        return last if last["role"] == "assistant" else None


class Scripted:
    """Gives its replies in turn and then the last again. One may be a function of the request, frames or a body.

    It refuses what its engine refuses, and such a request uses up no reply.
    """

    def __init__(self, *replies, engine="vllm", prefix=""):
        self.replies, self.engine = replies, engine
        self.seen = []  # requests to generate
        self.others = []  # requests for pages, and those that were refused
        self.pages = {"/v1/models": {"data": [{"id": "m", "owned_by": engine}]}}
        self.app = web.Application(client_max_size=2**28)
        self.app.router.add_route("*", prefix + "/{path:.*}", self._handle)

    async def _handle(self, request):
        raw = await request.read()
        try:
            body = json.loads(raw)
        except ValueError:
            body = None
        seen = Seen("/" + request.match_info["path"], body, dict(request.headers), raw, request.query_string)
        if not serves(self.engine, seen.path):
            self.others.append(seen)
            page = self.pages.get(seen.path)
            if isinstance(page, str):
                return web.Response(text=page)
            return web.json_response(page or {"error": {"message": "no such page"}}, status=200 if page else 404)
        if why := refusal(self.engine, seen.path, request.content_type, body):
            self.others.append(seen)
            return web.json_response(_error(seen.path, why), status=400)
        if body.get("_debug_render_only"):
            return web.json_response({"_debug_info": {"rendered_template": _render(body)}})
        self.seen.append(seen)
        reply = self.replies[min(len(self.seen), len(self.replies)) - 1]
        try:
            return await self._answer(request, seen, reply(seen) if callable(reply) else reply)
        except (asyncio.CancelledError, ConnectionError):
            seen.closed.set()
            raise asyncio.CancelledError from None

    async def _answer(self, request, seen, reply):
        native = seen.path.startswith("/api/")
        response = web.StreamResponse(
            headers={"Content-Type": "application/x-ndjson" if native else "text/event-stream"}
        )
        if isinstance(reply, bytes):
            return web.Response(body=reply, headers=response.headers)
        if isinstance(reply, dict):
            return web.json_response(reply)
        replies = reply if isinstance(reply, list) else [reply]
        reply = replies[0]
        if reply.status != 200:
            return web.json_response({"error": {"message": reply.content}}, status=reply.status)
        if not seen.body.get("stream", native):
            return await _whole(request, seen, replies)
        await response.prepare(request)
        if reply.gate:
            await reply.gate.wait()
        for event in STREAMS[seen.path](replies, seen.body):
            await response.write(event)
            await asyncio.sleep(reply.pause)
        if reply.hangs:
            await asyncio.Event().wait()
        elif reply.dies == "reset":
            request.transport.close()
        elif reply.dies not in ("", "eof"):
            error = _error(seen.path, reply.dies)
            await response.write(json.dumps(error).encode() + b"\n" if native else sse(error))
        return response


async def _whole(request, seen, replies):
    first = replies[0]
    if first.gate:
        await first.gate.wait()
    await asyncio.sleep(first.pause * first.tokens)
    if first.hangs and not first.tokens:
        await asyncio.Event().wait()
    if first.dies in ("eof", "reset"):
        request.transport.close()
        return web.Response()
    if first.dies:
        return web.json_response(_error(seen.path, first.dies), status=500)
    first, *others = [replace(reply, hangs=False, reason="length") if reply.hangs else reply for reply in replies]
    return web.json_response(WHOLES[seen.path](first, seen.body, *others))


def _error(path, message):
    if path.startswith("/api/"):
        return {"error": message}
    if path == "/v1/messages":
        return {"type": "error", "error": {"message": message}}
    return {"error": {"message": message}}


def _render(body):
    """A template that leaves a final assistant message open."""
    last = body["messages"][-1] if "messages" in body else {"role": "user", "content": body["prompt"]}
    if last["role"] != "assistant":
        return f"<user>{last['content']}<assistant>"
    thinking = last.get("thinking") or last.get("reasoning")
    return (f"<think>{thinking}</think>" if thinking else "") + last["content"]
