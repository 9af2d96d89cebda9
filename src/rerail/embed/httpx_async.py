"""Runs an `Exchange` on an asynchronous httpx client, in a task of its own, so that held text goes out in time."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from typing import Any

from rerail.embed.driver import AsyncDriver
from rerail.embed.httpx_call import Call
from rerail.embed.reporting import logged_if_it_fails
from rerail.guard.protocol import Answer, Data, Done, Ended, Head, Opened, Probe, Send, Write

_READ_AHEAD = 4  # writes that wait for a slow reader, before the upstream has to


class AsyncHttpxDriver(AsyncDriver):
    def __init__(self, call: Call) -> None:
        super().__init__(call.exchange)
        self.output: asyncio.Queue[Head | Write | Done] = asyncio.Queue(_READ_AHEAD)
        self._call = call
        self._response: Any = None
        self._chunks: AsyncIterator[bytes]
        self._done = Done()

    async def run_and_report(self) -> None:
        """The reader gets `Done` only after `on_incident` has been called."""
        try:
            await self.run(self._call.start)
        except Exception as error:
            self._done = Done(error)
        finally:
            for incident in self._call.incidents():
                with logged_if_it_fails("on_incident"):
                    if self._call.on_incident and inspect.isawaitable(result := self._call.on_incident(incident)):
                        await result
        await self.output.put(self._done)

    async def open(self, send: Send) -> Opened | Ended:
        transport, request = self._call.prepare(send)
        try:
            self._response = await transport.handle_async_request(request)
        except Exception as error:
            return Ended(error)
        self._chunks = self._response.aiter_bytes()
        return self._call.opened(self._response)

    async def read(self) -> Data | Ended:
        try:
            return Data(await anext(self._chunks))
        except StopAsyncIteration:
            return Ended()
        except Exception as error:
            return Ended(error)

    async def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            await response.aclose()

    async def ask(self, probe: Probe) -> Answer:
        transport, request = self._call.prepare(probe)
        try:
            response = await transport.handle_async_request(request)
            await response.aread()
        except Exception:  # a transport of the user's own may raise anything
            return Answer(0)
        return self._call.answer(response)

    async def write(self, command: Head | Write | Done) -> None:
        if isinstance(command, Done):
            self._done = command
        else:
            await self.output.put(command)


class AsyncReply:
    """The body of the client's response."""

    def __init__(self, driver: AsyncHttpxDriver) -> None:
        self._output = driver.output
        self._task = asyncio.create_task(driver.run_and_report())

    async def begin(self) -> Head:
        try:
            head = await self._next()
        except BaseException:
            await self.aclose()
            raise
        assert isinstance(head, Head)
        return head

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while isinstance(command := await self._next(), Write):
                yield command.data
        finally:
            await self.aclose()

    async def _next(self) -> Head | Write | Done:
        command = await self._output.get()
        if isinstance(command, Done) and command.error:
            raise command.error
        return command

    async def aclose(self) -> None:
        if not self._task.done():
            if not self._task.cancelling():
                self._task.cancel()
            await asyncio.wait([self._task])
        if self._output.empty():  # wakes another task that is waiting for the next chunk
            self._output.put_nowait(Done(ConnectionError("The response was closed.")))

    def __del__(self) -> None:
        """Ends the request of a response that was dropped without being closed."""
        if (task := getattr(self, "_task", None)) and not task.done() and not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(task.cancel)
