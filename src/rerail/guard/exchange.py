"""One request over all of its attempts, as a state machine with no I/O and no clock.

`_TRANSITIONS`, at the end of this file, says what each event does in each state.
"""

import logging
from collections.abc import Callable
from enum import Enum
from typing import Any

from rerail.guard.guard import Guard
from rerail.guard.healing.continuation import ContinuationCheck, Verdict
from rerail.guard.healing.failure import SYMPTOMS
from rerail.guard.healing.reply import GuardedReply
from rerail.guard.healing.retries import Retry
from rerail.guard.outcome import Outcome
from rerail.guard.protocol import (
    Abort,
    Answer,
    Cancelled,
    Command,
    Data,
    Done,
    Ended,
    Event,
    Opened,
    Probing,
    Start,
    Tick,
)
from rerail.guard.response import Response
from rerail.guard.route import Route, codec_for, find_route, unguarded_request
from rerail.guard.upstream_request import UpstreamRequest
from rerail.guard.wire.events import Fail, Frame, Ping

PING_AFTER = 10  # seconds of silence
MAX_HELD = 256 * 2**20  # bytes of the upstream's reply that wait in memory
_SLOW_REPLY, _SLOW_REQUEST = 2**20, 4 * 2**20  # bytes whose processing other streams would feel
_OVERLOADED = (429, 502, 503, 504)
_SICK = Fail("This server's model fails even simple questions. Try another replica, or again later.", 503)
_RETRY_AFTER = ("Retry-After", "5")  # seconds, as between two rounds of the health check

log = logging.getLogger("rerail")


class State(Enum):
    NEW = "no request has come"
    PROBING = "a side question to the upstream awaits its answer"
    WAITING = "a request has gone upstream, and awaits its status"
    REJECTED = "the upstream has answered with an error, whose body decides what follows"
    VERIFYING = "a retry has yet to show that it continues the kept text"
    STREAMING = "a reply is being judged, and what is safe of it goes out"
    PASSTHROUGH = "the upstream's answer goes out unchecked"
    DONE = "the client has its ending"


class Exchange:
    """Give it each event with `handle`, and carry out the commands that it returns, in order, until `Done`.

    Attributes:
        unguarded: Why the reply, or the rest of it, went unchecked. It is empty for a guarded one.
        upstream_error: How the upstream failed the first attempt, such as "status 500". It is empty if it did not.
    """

    _start: Start
    _probing: Probing[None]  # while PROBING
    _check: ContinuationCheck  # while VERIFYING
    _route: Route  # these three exist once the request is guarded
    _reply: GuardedReply
    _first: UpstreamRequest

    def __init__(self, guard: Guard) -> None:
        self.state = State.NEW
        self.unguarded = self.upstream_error = ""
        self._guard, self._guarded = guard, False
        self._commands: list[Command] = []
        self._response = Response(self._commands)
        self._current: UpstreamRequest  # the latest request to the upstream
        self._retry: Retry | None = None  # None in the first attempt
        self._now = self._last_write = 0.0
        self._held_bytes = 0  # received since the client was last sent any of the reply

    def handle(self, event: Event, now: float) -> list[Command]:
        """Returns the commands for an event. One that does not fit the state, such as a late chunk, has none."""
        self._now = now
        if transition := _TRANSITIONS.get((self.state, type(event))):
            if isinstance(event, Ended):
                self._current.over = True
            try:
                transition(self, event)
            except Exception as bug:
                log.exception("The guard failed; the rest of this reply passes unchecked.")
                self._fail_open(event, bug)
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    @property
    def may_batch(self) -> bool:
        """Whether a busy driver may let chunks gather for a moment. The reply's first words never wait."""
        return self.state is State.STREAMING and self._reply.judge.count.seen > 2 and self._route.policy.lag >= 0.1

    def is_slow(self, event: Event) -> bool:
        """Whether an event may take so long to handle that other streams on the same event loop would feel it."""
        if self.state is State.NEW:
            return isinstance(event, Start) and (len(event.body) > _SLOW_REQUEST or self._guard.options.clean_history)
        size = self._held_bytes + (len(event.chunk) if isinstance(event, Data) else 0)
        return self.state is not State.PASSTHROUGH and (size > _SLOW_REPLY or len(self._start.body) > _SLOW_REQUEST)

    def outcome(self) -> Outcome | None:
        """Sums up a finished exchange. Returns None if no reply was judged, which is neither healthy nor failed."""
        if not self._guarded or self.unguarded or not self._first.opening:
            return None
        return Outcome(self._route, self._reply, self._response.headers, self._first.opening)

    # Sending a request

    def _on_start(self, start: Start) -> None:
        self._start = start
        self._probe(self._send_first_attempt())

    def _send_first_attempt(self) -> Probing[None]:
        route = yield from find_route(self._guard, self._start, self._now)
        if isinstance(route, Fail):
            self._refuse(route)
        elif isinstance(route, str):
            self._send_unguarded(route)
        # A base model fails the health check's questions, and may still serve raw prompts well.
        elif route.model_is_sick and not route.policy.has_fallback and not route.request.raw:
            self._refuse_as_sick()
        else:
            self._route = route
            self._guard.admit(id(self), self._now)
            self._send_first(route.first_request())

    def _send_first(self, sent: UpstreamRequest) -> None:
        request = self._route.request
        self._reply = GuardedReply(request, self._route.policy, native=sent.outgoing.path == request.path)
        self._first, self._guarded = sent, True
        self._send(sent)

    def _send_unguarded(self, reason: str) -> None:
        self.unguarded, self._guarded, self._retry = reason, False, None
        self._send(unguarded_request(self._start))

    def _send(self, sent: UpstreamRequest) -> None:
        self._current, self.state = sent, State.WAITING
        self._commands.append(sent.send)

    def _probe(self, step: Probing[None]) -> None:
        """Runs a step that may ask side questions. The step itself sets the state that follows."""
        self._probing, self.state = step, State.PROBING
        if probe := next(step, None):
            self._commands.append(probe)

    def _on_answer(self, answer: Answer) -> None:
        try:
            self._commands.append(self._probing.send(answer))
        except StopIteration:
            return

    # The upstream's status

    def _on_opened(self, opened: Opened) -> None:
        sent = self._current
        sent.status = opened.status
        if not self._retry:
            self._response.status, self._response.headers = opened.status, list(opened.headers)
            self.upstream_error = f"status {opened.status}" if opened.status >= 400 else ""
        if opened.status >= 400 and (self._retry or sent.plain):
            self.state = State.REJECTED
        elif self._guarded and sent.begin_reading(opened, may_be_whole=not self._route.request.stream):
            self.state = State.VERIFYING if self._retry else State.STREAMING
            self._last_write = self._last_write or self._now
            self._route.upstream.has_served(self._now)
        elif self._retry:
            self._drop_retry("its reply could not be read")
        else:
            if self._guarded and opened.status == 200:
                self.unguarded = "unreadable_reply"
            self.state = State.PASSTHROUGH
            self._response.write()

    def _on_unanswered(self, ended: Ended) -> None:
        if self._guarded:
            self._route.upstream.forget()
        if self._retry:
            self._drop_retry("no answer", upstream_is_down=True)
            return
        self.upstream_error = "no answer"
        if isinstance(ended.error, Exception):
            self._done(ended.error)
        else:
            self._refuse(ended.error or Fail("The upstream closed the connection without an answer."))

    def _on_error_body(self, data: Data) -> None:
        self._current.body += data.chunk[: MAX_HELD - len(self._current.body)]

    def _on_rejected(self, ended: Ended) -> None:
        sent = self._current
        if sent.plain and sent.status not in _OVERLOADED and sent.error_blames_additions():
            send = self._send if self._retry else self._send_first
            send(sent.plain)
        elif self._retry:
            log.warning("The retry with %s was answered with status %d.", self._retry.change, sent.status)
            self._drop_retry(f"status {sent.status}", upstream_is_down=sent.status in _OVERLOADED)
        else:
            self._response.write(bytes(sent.body))
            self._on_passed_end(ended)

    def _on_passed_data(self, data: Data) -> None:
        self._response.write(data.chunk)

    def _on_passed_end(self, ended: Ended) -> None:
        self._done(ConnectionError(ended.error.message) if isinstance(ended.error, Fail) else ended.error)

    # Reading a reply

    def _on_data(self, data: Data) -> None:
        self._held_bytes += len(data.chunk)
        if not self._take(self._current.read(data.chunk)):
            return
        if self.state is State.STREAMING and self._reply.must_abort:
            self._reply.was_aborted |= not self._retry
            self._abort()
            self._close_attempt(None)
        elif self._held_bytes > MAX_HELD:
            self._on_cancelled(Cancelled(Fail(f"rerail would have to hold over {MAX_HELD >> 20} MB of this reply.")))

    def _on_ended(self, ended: Ended) -> None:
        if not self._take(self._current.last_frames() if self._current.streamed or not ended.error else []):
            return
        if self.state is State.VERIFYING:
            self._drop_retry("it broke off")
        else:
            self._close_attempt(ended.error)

    def _take(self, frames: list[Frame]) -> bool:
        """Judges frames and writes what is safe. Returns False if they show that a retry must be dropped."""
        if self._retry and self.state is State.VERIFYING:
            verdict = self._check.feed(frames)
            if verdict is Verdict.UNDECIDED:
                return True
            if verdict is not Verdict.CONTINUES:
                self._drop_retry(verdict.value)
                return False
            self._reply.planner.accept()
            self._route.accept(self._retry)
            frames, self.state = self._check.frames(), State.STREAMING
        self._reply.take(frames, self._now)
        self._write_released()
        return True

    def _on_tick(self, tick: Tick) -> None:
        if not self._guarded or not self._last_write:
            return
        reply, route = self._reply, self._route
        if self.state is State.STREAMING:
            if not self._retry and route.acceptance.looks_like_a_loop(reply.judge.count.reported):
                reply.judge.lower_threshold()
            reply.release(self._now)
            self._write_released()
        if route.request.stream and (self._retry or reply.holding) and self._now - self._last_write > PING_AFTER:
            self._response.write_events(route.writer, [Ping()])
            self._last_write = self._now

    def _write_released(self) -> None:
        outbox = self._reply.delivery.outbox
        if not self._response.started and not self._reply.delivery.deltas and self._route.model_is_sick:
            return  # an opening event with no text would rule out the status 503
        if outbox and self._route.request.stream:
            self._response.write_events(self._route.writer, outbox)
            outbox.clear()
            self._last_write, self._held_bytes = self._now, 0

    # The end of an attempt

    def _close_attempt(self, error: Fail | Exception | None) -> None:
        reply = self._reply
        if reply.judge.unreadable and not self._retry:
            self.unguarded = "unreadable_reply"
        reply.judge.close(cleanly=error is None)
        if reply.needs_recovery:
            self._probe(self._send_next_retry() if reply.plan_retries(self._now) else self._give_up())
        elif reply.judge.complete:
            reply.finish()
            self._end()
        elif isinstance(error, Exception):  # a wrapped client gets the exception that it would get without the guard
            reply.deliver_partial()
            if self._route.request.stream:
                self._response.write_events(self._route.writer, reply.delivery.outbox)
            self._done(error)
        else:
            self.upstream_error = "the reply broke off"
            reply.break_off(error)
            self._end()

    def _drop_retry(self, reason: str, *, upstream_is_down: bool = False) -> None:
        self._abort()
        self._reply.planner.drop(reason, upstream_is_down=upstream_is_down)
        self._probe(self._send_next_retry())

    def _send_next_retry(self) -> Probing[None]:
        reply = self._reply
        reply.planner.upstream_is_down |= self._route.model_is_sick and self._route.policy.has_fallback
        while retry := reply.next_retry(self._now):
            if reply.planner.denied and not retry.fallback:
                continue  # even building a retry can make the engine generate
            sent = yield from self._route.retry_request(retry)
            if not (sent and sent.retry):
                reply.planner.unsupported()
            elif retry.fallback or self._guard.budget.spend():
                self._retry, self._check = sent.retry, reply.begin_retry(sent.retry, self._now)
                self._send(sent)
                return
            else:
                reply.planner.denied = True
        yield from self._give_up()

    def _give_up(self) -> Probing[None]:
        route, reply = self._route, self._reply
        if route.model_is_sick and not self._response.started and reply.first.failure.kind in SYMPTOMS:
            self._refuse_as_sick()
            return
        if reply.tokens.prompt is None and route.request.translates and not reply.planner.upstream_is_down:
            reply.tokens.counted_prompt = yield from route.engine.count_prompt(route.server, route.request)
        reply.give_up()
        self._end()

    # The end of the exchange

    def _end(self) -> None:
        """Writes the rest of the reply."""
        delivery, writer, first = self._reply.delivery, self._route.writer, self._first
        if self._route.request.stream:
            self._response.write_events(writer, delivery.outbox)
        elif first.body and not delivery.rewritten and self._reply.judge.complete:
            self._response.write_json(bytes(first.body))
        else:
            writer.replaces(bytes(first.body))
            self._response.write_folded(writer, delivery.outbox)
        self._done()

    def _refuse(self, fail: Fail) -> None:
        self._response.write_error(codec_for(self._start.url).writer, fail)
        self._done()

    def _refuse_as_sick(self) -> None:
        self._response.headers, self.upstream_error = [_RETRY_AFTER], "refused while sick"
        self._refuse(_SICK)

    def _on_cancelled(self, cancelled: Cancelled) -> None:
        self._abort()
        if not cancelled.error or self.state is State.NEW:
            self._done(ConnectionAbortedError("The request was cancelled."))
        elif self.state is State.PASSTHROUGH:
            self._on_passed_end(Ended(cancelled.error))
        elif self._guarded:
            self._reply.break_off(cancelled.error)
            self._end()
        else:
            self._refuse(cancelled.error)

    def _abort(self) -> None:
        if self.state in (State.NEW, State.PROBING) or self._current.over:
            return
        generating = self.state is not State.STREAMING or self._reply.judge.over or not self._reply.judge.complete
        self._current.over = True
        self._commands.append(Abort(self._current.abort_notice if generating else None))

    def _done(self, error: Exception | None = None) -> None:
        self.state = State.DONE
        self._guard.running.discard(id(self))
        self._commands.append(Done(error))

    def _fail_open(self, event: Event, bug: Exception) -> None:
        """Gives the client the upstream's reply in spite of a bug of ours, wherever that is still possible."""
        guarding = self.unguarded in ("", "unreadable_reply") and not isinstance(event, Cancelled)
        self.unguarded = "internal_error"
        in_first_stream = self.state is State.STREAMING and not self._retry and self._route.request.stream
        if guarding and in_first_stream and not (self._reply.delivery.rewritten or self._reply.was_aborted):
            self._response.write_events(self._route.writer, [])
            self._response.write(self._reply.flush_held() + self._current.reader.unread)
            self.state = State.PASSTHROUGH
            if self._current.over:
                self._on_passed_end(event if isinstance(event, Ended) else Ended())
            return
        self._abort()
        if not guarding:
            self._done(bug)
        elif not self._response.started:
            self._send_unguarded("internal_error")
        else:
            self._response.write_events(self._route.writer, [Fail("rerail failed while it changed this reply.", 500)])
            self._done()


_TRANSITIONS: dict[tuple[State, type[Event]], Callable[[Exchange, Any], None]] = {
    (State.NEW, Start): Exchange._on_start,
    (State.PROBING, Answer): Exchange._on_answer,
    (State.WAITING, Opened): Exchange._on_opened,
    (State.WAITING, Ended): Exchange._on_unanswered,
    (State.REJECTED, Data): Exchange._on_error_body,
    (State.REJECTED, Ended): Exchange._on_rejected,
    (State.VERIFYING, Data): Exchange._on_data,
    (State.VERIFYING, Ended): Exchange._on_ended,
    (State.STREAMING, Data): Exchange._on_data,
    (State.STREAMING, Ended): Exchange._on_ended,
    (State.PASSTHROUGH, Data): Exchange._on_passed_data,
    (State.PASSTHROUGH, Ended): Exchange._on_passed_end,
    **{(state, Tick): Exchange._on_tick for state in State if state not in (State.PASSTHROUGH, State.DONE)},
    **{(state, Cancelled): Exchange._on_cancelled for state in State if state is not State.DONE},
}
