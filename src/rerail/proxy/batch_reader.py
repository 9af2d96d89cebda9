"""Reads an upstream's body in batches.

Waking up costs more than the work on one event. So in a busy worker, events gather for a moment and
share one wake-up and one write. The end of the body never waits.
"""

import asyncio

import aiohttp

BATCH_DELAY = 0.06  # seconds
_FAST = 100_000  # bytes a second; such a stream comes in batches anyway, and a delay would cost many tokens at a cut


class BatchReader:
    def __init__(self, body: aiohttp.StreamReader) -> None:
        self._body = body
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()
        self._waiting: asyncio.Future[None] | None = None
        self._broken: BaseException | None = None
        body.on_eof(self._wake)

    async def read(self, *, may_wait: bool) -> bytes:
        """Returns what has arrived, or nothing at the end."""
        body = self._body
        if self._broken:
            raise self._broken
        if may_wait and not body.is_eof() and body.total_bytes < (self._loop.time() - self._began) * _FAST:
            self._waiting = self._loop.create_future()
            self._loop.call_later(BATCH_DELAY, self._wake)
            await self._waiting
        if broken := body.exception():
            # aiohttp would raise at once, and lose what arrived before the connection broke.
            body.set_exception(None)  # type: ignore[arg-type]
            self._broken = broken
            return body.read_nowait() or await self.read(may_wait=False)
        return await body.readany()

    def _wake(self) -> None:
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(None)
