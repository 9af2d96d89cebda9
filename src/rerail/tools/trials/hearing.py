"""Reads one reply into a trial, with the same eyes as the guard."""

from rerail.guard.healing import Policy
from rerail.guard.healing.attempt import Attempt
from rerail.guard.healing.holdback import Delivery
from rerail.guard.masking import masked
from rerail.guard.wire.events import Call, Done, End, Frame, Text
from rerail.guard.wire.framing import objects
from rerail.guard.wire.request import ClientRequest
from rerail.tools.trials.trial import Trial

_LONGEST_ERROR = 300


class Hearing:
    def __init__(self, ask: ClientRequest, policy: Policy) -> None:
        self._trial = Trial()
        self._attempt = Attempt(ask, policy, Delivery())

    @property
    def failed(self) -> bool:
        return self._attempt.over

    @property
    def tokens(self) -> int:
        return round(self._attempt.count.generated)

    def take(self, frames: list[Frame], seconds: float) -> None:
        self._attempt.take(frames, seconds)
        self._attempt.holdback.queue.clear()
        trial = self._trial
        for frame in frames:
            self.notice(frame.raw)
        for event in (event for frame in frames for event in frame.events):
            if isinstance(event, Text):
                trial.first_token_seconds = trial.first_token_seconds or seconds
                self._add(event)
            elif isinstance(event, Call):
                trial.calls.append((event.name, ""))
            elif isinstance(event, End):
                trial.ending = event.reason
            elif isinstance(event, Done) and not self._attempt.error:  # some servers give no reason
                trial.ending = trial.ending or "stop"

    def notice(self, raw: bytes) -> None:
        """Keeps a guard's note, from an event or from the body of an error."""
        if b'"rerail"' in raw:
            notes = (body.get("rerail") for body in objects(raw, json_lines=raw.startswith(b"{")))
            self._trial.note = next((note for note in notes if isinstance(note, dict)), self._trial.note)

    def _add(self, event: Text) -> None:
        trial = self._trial
        if event.logprobs:
            trial.logprobs.append(event.logprobs)
        if event.channel == "content":
            trial.content += event.text
        elif event.channel == "reasoning":
            trial.reasoning += event.text
        elif trial.calls:
            name, arguments = trial.calls[-1]
            trial.calls[-1] = name, arguments + event.text

    def close(self, seconds: float, status: int, error: str) -> Trial:
        attempt, trial = self._attempt, self._trial
        attempt.close(cleanly=not error)
        remarks = [remark for remark in attempt.remarks if remark.kind != "suspect"]
        trial.failure = next(iter(attempt.failures + remarks), None)
        if not trial.failure and not (trial.ending and attempt.complete):
            error = error or (attempt.error.message if attempt.error else "the reply broke off")
            trial.error = masked(error)[:_LONGEST_ERROR]
        trial.status, trial.usage, trial.tokens, trial.seconds = status, attempt.count.reported, self.tokens, seconds
        return trial
