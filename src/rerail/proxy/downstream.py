"""The client's side of a guarded reply: a stream, or one body at the end."""

import json

from aiohttp import web
from multidict import CIMultiDict

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.events import Fail, Output
from rerail.guard.wire.request import ClientRequest


class ClientLeft(Exception):
    pass


class Downstream:
    def __init__(self, request: web.Request, codec: Codec, ask: ClientRequest) -> None:
        self.headers: CIMultiDict[str] = CIMultiDict()  # the upstream's, once it has answered
        self.whole: bytes | None = None  # the upstream's body, if it did not stream
        self._request = request
        self._streams = ask.stream
        self._writer = codec.writer(ask)
        self._stream: web.StreamResponse | None = None
        self._written: list[bytes] = []
        self._fail: Fail | None = None

    def render(self, outputs: list[Output]) -> bytes:
        """While the status is not sent, an error can still have its own."""
        last = outputs[-1]
        if isinstance(last, Fail) and not (self._streams and (self._stream or len(outputs) > 1)):
            self._fail = last
            return b""
        return self._writer.write(outputs)

    async def write(self, data: bytes) -> None:
        if not self._streams:
            self._written.append(data)
            return
        try:
            if self._stream is None:
                self._stream = web.StreamResponse(headers=self.headers)
                self._stream.headers.setdefault("Content-Type", self._writer.content_type)
                await self._stream.prepare(self._request)
            await self._stream.write(data)
        except ConnectionError as error:
            raise ClientLeft from error

    def response(self) -> web.StreamResponse:
        if self._stream is not None:
            return self._stream
        self.headers.popall("Content-Type", None)
        if fail := self._fail:
            if fail.note and "kind" in fail.note:
                self.headers["X-Should-Retry"] = "false"  # the SDKs would climb the whole ladder again
            return web.json_response(self._writer.error(fail), status=fail.status, headers=self.headers)
        body = b"".join(self._written)
        if body != self.whole:
            body = json.dumps(self._writer.fold(body), ensure_ascii=False).encode(errors="backslashreplace")
        return web.Response(body=body, content_type="application/json", headers=self.headers)
