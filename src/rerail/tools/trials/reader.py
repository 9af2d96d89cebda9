"""Reads one reply into a trial, and judges it as the guard would."""

from rerail.guard.healing.failure import NOT_DEGENERATE, Failure
from rerail.guard.healing.judge import ReplyJudge
from rerail.guard.healing.policy import Policy
from rerail.guard.masking import Excerpt, masked, masked_json
from rerail.guard.wire.collector import ReplyCollector
from rerail.guard.wire.events import Frame, Text
from rerail.guard.wire.framing import objects
from rerail.guard.wire.request import ClientRequest
from rerail.tools.logs.reply import ABORTED
from rerail.tools.trials.trial import Trial

_LONGEST_ERROR = 300


class TrialReader:
    """`guarded` means that a guard is wanted in front of the server. Otherwise what one mends is a failure."""

    def __init__(self, request: ClientRequest, policy: Policy, *, guarded: bool = False) -> None:
        self.judge = ReplyJudge(request, policy)
        self._trial, self._collector = Trial(), ReplyCollector()
        self._keys, self._guarded = policy.keys, guarded
        self._unread = ""  # what could not be read, and may hide a failure

    def take(self, frames: list[Frame], seconds: float) -> None:
        for frame in frames:
            self.judge.read(frame, [])
            self._collector.add(frame.events)
            self.keep_note(frame.raw)
            if frame.unreadable:
                self._unread = "a part of the reply is not valid for its API, as with a NaN among the logprobs"
            if not self._trial.first_token_seconds and any(isinstance(event, Text) for event in frame.events):
                self._trial.first_token_seconds = seconds

    def keep_note(self, raw: bytes) -> None:
        """Keeps a guard's note, from an event or from the body of an error."""
        if b'"rerail"' in raw:
            notes = (body.get("rerail") for body in objects(raw, json_lines=raw.startswith(b"{")))
            note = next((note for note in notes if isinstance(note, dict)), self._trial.note)
            if isinstance(note.get("discarded_tokens") or 0, int):
                self._trial.note = masked_json(note, self._keys)
            else:
                self._unread = "the guard's note on the reply is misshapen"

    def close(self, seconds: float, status: int, error: str, retry_after: int | None = None) -> Trial:
        judge, trial, choice = self.judge, self._trial, self._collector.choice()
        judge.close(cleanly=not error)
        trial.content, trial.reasoning = choice.text("content"), choice.text("reasoning")
        trial.calls, trial.logprobs, trial.ending = choice.calls, choice.logprobs, choice.ending
        if self._collector.done and not judge.error:  # some servers give no reason
            trial.ending = trial.ending or "stop"
        trial.failure = next((one for one in judge.failures + judge.warnings if one.kind not in NOT_DEGENERATE), None)
        trial.failure = trial.failure or self._reported_failure()
        if not trial.failure and (self._unread or not (trial.ending and judge.complete)):
            error = error or (judge.error.message if judge.error else self._unread or "the reply broke off")
            trial.error = masked(error, self._keys)[:_LONGEST_ERROR]
        trial.status, trial.seconds, trial.retry_after = status, seconds, retry_after
        trial.usage, trial.tokens = judge.count.reported, round(judge.count.generated)
        return trial

    def _reported_failure(self) -> Failure | None:
        """A failure that the text may not show, but that the engine or a guard owns up to."""
        trial, action = self._trial, self._trial.note.get("action")
        # A guard that stops a reply leaves its client with half of one, or an error. A trimmed runaway is whole.
        is_half = action == "stopped" and (trial.ending in ("", "length") or not self.judge.complete)
        if is_half or (action and not self._guarded):
            kind, reason = str(trial.note.get("kind")), f"{action} by the guard: {trial.note.get('reason')}"
        elif trial.ending in ABORTED:
            kind, reason = "aborted", f"the engine ended the reply with {trial.ending}"
        else:
            return None
        excerpt = Excerpt(trial.text, len(trial.text), self._keys).sides()
        return Failure(kind, reason, onset=len(trial.content), excerpt=excerpt)
