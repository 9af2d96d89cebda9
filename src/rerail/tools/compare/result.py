"""What is kept of one reply: its verdict, and neither its prompt nor more of its text than an example needs."""

from msgspec import Struct

from rerail.guard.healing.failure import Failure
from rerail.guard.masking import Excerpt
from rerail.guard.wire import CODECS
from rerail.guard.wire.request import CHAT
from rerail.tools.compare.answers import is_right
from rerail.tools.logs.fragments import first_fragment
from rerail.tools.trials.journal import digest
from rerail.tools.trials.prompts import Prompt
from rerail.tools.trials.trial import Trial


class Result(Struct, kw_only=True, omit_defaults=True):
    arm: int
    index: int
    group: str
    origin: str
    error: str = ""  # then there is no verdict, and none of what follows
    failure: Failure | None = None
    stray: str = ""
    length_limited: bool = False
    right: bool | None = None
    guard_action: str = ""
    prompt_tokens: int = 0  # if the server told them
    prompt_estimate: int = 0
    tokens: int = 0
    wasted_tokens: int = 0
    text: str = ""  # a digest of it


def result_of(trial: Trial, prompt: Prompt, *, arm: int, index: int, group: str) -> Result:
    result = Result(arm=arm, index=index, group=group, origin=prompt.origin)
    failure = trial.failure or _stopped(trial)
    if trial.error and not failure:
        result.error = trial.error
        return result
    request = CODECS[CHAT].request(prompt.body)
    result.failure = failure
    fragment = first_fragment(trial.reasoning, request.prompt) or first_fragment(trial.content, request.prompt)
    if fragment and not failure:
        result.stray = fragment.kind
    good = _good_length(trial)
    if prompt.expected:  # only text before a failure counts, so that cutting changes nothing
        result.right = is_right(trial.text[len(trial.reasoning) : good], prompt.expected)
    discarded = int(trial.note.get("discarded_tokens") or 0)
    result.tokens = trial.tokens + discarded
    result.wasted_tokens = round(trial.tokens * (1 - good / len(trial.text))) + discarded if trial.text else discarded
    result.length_limited = trial.ending == "length"
    result.guard_action = str(trial.note.get("action") or "")
    result.prompt_tokens, result.prompt_estimate = trial.usage.prompt or 0, request.estimated_prompt_tokens
    result.text = digest(trial.text)
    return result


def _stopped(trial: Trial) -> Failure | None:
    """A guard that stops a reply leaves its client with half of one, or an error. A trimmed runaway is whole."""
    if trial.note.get("action") != "stopped" or not (trial.error or trial.ending == "length"):
        return None
    reason = f"stopped by the guard: {trial.note.get('reason')}"
    return Failure(
        str(trial.note.get("kind")),
        reason,
        onset=len(trial.content),
        excerpt=Excerpt(trial.text, len(trial.text)).sides(),
    )


def _good_length(trial: Trial) -> int:
    failure = trial.failure
    if not failure or failure.kind == "leak":
        return len(trial.text)
    starts = {"reasoning": 0, "content": len(trial.reasoning), "tool_args": len(trial.reasoning + trial.content)}
    return min(len(trial.text), starts[failure.channel] + failure.onset)
