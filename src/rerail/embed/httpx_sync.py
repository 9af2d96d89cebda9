"""Runs an `Exchange` on a synchronous httpx client, in the thread that reads the reply. It has no timer."""

import inspect
from collections.abc import Generator, Iterator
from time import monotonic
from typing import Any

from rerail.embed.httpx_call import Call
from rerail.embed.reporting import logged_if_it_fails
from rerail.guard.protocol import Abort, Answer, Cancelled, Data, Done, Ended, Event, Head, Opened, Probe, Send, Write


class SyncDriver:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._response: Any = None
        self._chunks: Iterator[bytes] = iter(())

    def run(self) -> Generator[Head | Write, None, None]:
        """Yields the client's response. Closing the generator cancels the request."""
        call = self._call
        event: Event = call.start
        try:
            while True:
                request: Send | Probe | None = None
                for command in call.exchange.handle(event, monotonic()):
                    if isinstance(command, Head | Write):
                        yield command
                    elif isinstance(command, Abort):
                        self._abort(command)
                    elif not isinstance(command, Done):
                        request = command
                    elif command.error:
                        raise command.error
                    else:
                        return
                event = self._next_event(request)
        finally:
            for command in call.exchange.handle(Cancelled(), monotonic()):
                if isinstance(command, Abort):
                    self._abort(command)
            self.close()
            for incident in call.incidents():
                with logged_if_it_fails("on_incident"):
                    if call.on_incident:
                        call.on_incident(incident)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()

    def _next_event(self, request: Send | Probe | None) -> Event:
        if isinstance(request, Probe):
            return self._ask(request)
        try:
            if request:
                return self._open(request)
            chunk = next(self._chunks, None)
        except Exception as error:
            self.close()
            return Ended(error)
        return Ended() if chunk is None else Data(chunk)

    def _open(self, send: Send) -> Opened:
        transport, request = self._call.prepare(send)
        self._response = transport.handle_request(request)
        self._chunks = self._response.iter_bytes()
        return self._call.opened(self._response)

    def _ask(self, probe: Probe) -> Answer:
        transport, request = self._call.prepare(probe)
        try:
            response = transport.handle_request(request)
            response.read()
        except Exception:  # a transport of the user's own may raise anything
            return Answer(0)
        return self._call.answer(response)

    def _abort(self, abort: Abort) -> None:
        if abort.notice:
            self._ask(abort.notice)
        self.close()


class SyncReply:
    """The body of the client's response. Reading it drives the exchange."""

    def __init__(self, call: Call) -> None:
        self._driver = SyncDriver(call)
        self._commands = self._driver.run()

    def begin(self) -> Head:
        return next(command for command in self._commands if isinstance(command, Head))

    def __iter__(self) -> Iterator[bytes]:
        return (command.data for command in self._commands if isinstance(command, Write))

    def close(self) -> None:
        if inspect.getgeneratorstate(self._commands) == inspect.GEN_RUNNING:  # another thread is reading
            self._driver.close()
        else:
            self._commands.close()
