"""Runs an `Exchange` on asyncio. A subclass supplies the I/O, and decides nothing."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from time import monotonic

from rerail.guard.exchange import Exchange, State
from rerail.guard.protocol import (
    Abort,
    Answer,
    Cancelled,
    Command,
    Done,
    Event,
    Head,
    Probe,
    Send,
    Start,
    Tick,
    Write,
)
from rerail.guard.wire.events import Fail

TICK = 0.2  # seconds
SHUTDOWN = Fail("The server shut down before the reply was complete.", 503)


class AsyncDriver(ABC):
    """Reports what the upstream does, and carries out the commands that come back.

    Attributes:
        shutdown: The error for the client if `run` is cancelled. Without one, the client is taken to have left.
    """

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.shutdown: Fail | None = None
        self._request: Send | Probe | None = None  # the next to make
        self._turn = asyncio.Lock()  # one event and its commands at a time, so that writes keep their order

    @abstractmethod
    async def open(self, send: Send) -> Event:
        """Sends a request upstream, and waits for `Opened`, or `Ended` if it fails."""

    @abstractmethod
    async def read(self) -> Event:
        """Waits for the next `Data` of the upstream's body, or for `Ended`."""

    @abstractmethod
    async def close(self) -> None:
        """Closes the upstream request, if there is one."""

    @abstractmethod
    async def ask(self, probe: Probe) -> Answer:
        """Makes a side request, while the main one stays as it is."""

    @abstractmethod
    async def write(self, command: Head | Write | Done) -> None:
        """Sends the client a part of its response. Raises `ConnectionError` if the client has left."""

    async def run(self, start: Start) -> None:
        ticker = asyncio.create_task(self._tick())
        try:
            with contextlib.suppress(ConnectionError):
                await self._step(start)
                while self.exchange.state is not State.DONE:
                    await self._step(await self._next_event())
        finally:
            ticker.cancel()
            try:
                with contextlib.suppress(ConnectionError):
                    await self._step(Cancelled(self.shutdown))
            finally:
                await self.close()

    async def _next_event(self) -> Event:
        request, self._request = self._request, None
        if isinstance(request, Probe):
            return await self.ask(request)
        if isinstance(request, Send):
            await self.close()
            return await self.open(request)
        return await self.read()

    async def _tick(self) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                await asyncio.sleep(TICK)
                if not self._turn.locked():
                    await self._step(Tick())

    async def _step(self, event: Event) -> None:
        async with self._turn:
            if self.exchange.is_slow(event):
                commands = await _uninterrupted(asyncio.to_thread(self.exchange.handle, event, monotonic()))
            else:
                commands = self.exchange.handle(event, monotonic())
            for command in commands:
                if isinstance(command, Send | Probe):
                    self._request = command
                elif isinstance(command, Abort):
                    if command.notice:
                        await self.ask(command.notice)
                    await self.close()
                else:
                    await self.write(command)


async def _uninterrupted(work: Coroutine[None, None, list[Command]]) -> list[Command]:
    """Lets a cancellation wait for a thread, which would otherwise still be changing the exchange."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
