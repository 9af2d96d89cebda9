"""Guards that hold nothing and change nothing."""

from rerail.guard.healing.attempt import Attempt
from rerail.guard.healing.failure import Incident, advice
from rerail.guard.healing.holdback import Delivery
from rerail.guard.healing.policy import Policy
from rerail.guard.wire.events import Done, End, Error, Fail, Frame, Output, Usage
from rerail.guard.wire.request import ClientRequest


class Bystander:
    """Passes every frame on. It takes over when a guard has a bug."""

    reading = True
    holding = False
    retry = None
    rewritten = False
    _ended = False

    @property
    def usage(self) -> Usage:
        return Usage()

    def receive(self, frames: list[Frame], now: float) -> list[Output]:
        self._ended |= any(isinstance(event, End | Done | Error) for frame in frames for event in frame.events)
        return list(frames)

    def tick(self, now: float) -> list[Output]:
        return []

    def hurry(self) -> None:
        pass

    def close(self, now: float, broken: Fail | None) -> list[Output]:
        return [broken] if broken and not self._ended else []

    def surrender(self) -> list[Frame]:
        return []

    def incidents(self) -> list[Incident]:
        return []


class Observer(Bystander):
    """Also records what it sees."""

    def __init__(self, ask: ClientRequest, policy: Policy) -> None:
        self._ask = ask
        self._attempt = Attempt(ask, policy, Delivery())

    @property
    def usage(self) -> Usage:
        return self._attempt.count.reported

    def receive(self, frames: list[Frame], now: float) -> list[Output]:
        self._attempt.take(frames, now)
        self._attempt.holdback.queue.clear()
        return super().receive(frames, now)

    @property
    def complete(self) -> bool:
        return self._attempt.complete

    def hurry(self) -> None:
        self._attempt.hurry()

    def close(self, now: float, broken: Fail | None) -> list[Output]:
        self._attempt.close(cleanly=broken is None)
        return super().close(now, broken)

    def surrender(self) -> list[Frame]:
        return self._attempt.holdback.frames

    def incidents(self) -> list[Incident]:
        return [
            Incident(
                failure=failure,
                action="observed",
                prompt_tokens=self.usage.prompt,
                advice=advice(self._ask, has_template=None),
            )
            for failure in self._attempt.failures + self._attempt.remarks
        ]
