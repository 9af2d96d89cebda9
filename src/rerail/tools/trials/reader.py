"""Reads one reply into a trial, and judges it as the guard would."""

from rerail.guard.healing.judge import ReplyJudge
from rerail.guard.healing.policy import Policy
from rerail.guard.masking import masked
from rerail.guard.wire.collector import ReplyCollector
from rerail.guard.wire.events import Frame, Text
from rerail.guard.wire.framing import objects
from rerail.guard.wire.request import ClientRequest
from rerail.tools.trials.trial import Trial

_LONGEST_ERROR = 300


class TrialReader:
    def __init__(self, request: ClientRequest, policy: Policy) -> None:
        self.judge = ReplyJudge(request, policy)
        self._trial, self._collector = Trial(), ReplyCollector()

    def take(self, frames: list[Frame], seconds: float) -> None:
        for frame in frames:
            self.judge.read(frame, [])
            self._collector.add(frame.events)
            self.keep_note(frame.raw)
            if not self._trial.first_token_seconds and any(isinstance(event, Text) for event in frame.events):
                self._trial.first_token_seconds = seconds

    def keep_note(self, raw: bytes) -> None:
        """Keeps a guard's note, from an event or from the body of an error."""
        if b'"rerail"' in raw:
            notes = (body.get("rerail") for body in objects(raw, json_lines=raw.startswith(b"{")))
            self._trial.note = next((note for note in notes if isinstance(note, dict)), self._trial.note)

    def close(self, seconds: float, status: int, error: str) -> Trial:
        judge, trial, choice = self.judge, self._trial, self._collector.choice()
        judge.close(cleanly=not error)
        trial.content, trial.reasoning = choice.text("content"), choice.text("reasoning")
        trial.calls, trial.logprobs, trial.ending = choice.calls, choice.logprobs, choice.ending
        if self._collector.done and not judge.error:  # some servers give no reason
            trial.ending = trial.ending or "stop"
        trial.failure = next((found for found in judge.failures + judge.warnings if found.kind != "suspect"), None)
        if not trial.failure and not (trial.ending and judge.complete):
            error = error or (judge.error.message if judge.error else "the reply broke off")
            trial.error = masked(error)[:_LONGEST_ERROR]
        trial.status, trial.seconds = status, seconds
        trial.usage, trial.tokens = judge.count.reported, round(judge.count.generated)
        return trial
