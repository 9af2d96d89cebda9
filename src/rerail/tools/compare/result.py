"""What is kept of one reply: its verdict, and neither its prompt nor more of its text than an example needs."""

from msgspec import Struct

from rerail.guard.detection.stray import first_fragment
from rerail.guard.healing.failure import Failure
from rerail.guard.masking import Excerpt, masked
from rerail.guard.wire import CODECS
from rerail.guard.wire.request import CHAT
from rerail.tools.compare.answers import is_right
from rerail.tools.trials.journal import digest
from rerail.tools.trials.prompts import Prompt
from rerail.tools.trials.trial import Trial

_KEPT_OF_AN_ANSWER = 160  # characters at its end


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
    answer: str = ""  # if it was marked wrong
    expected: str = ""
    guard_action: str = ""
    prompt_tokens: int = 0  # if the server told them
    prompt_estimate: int = 0
    tokens: int = 0
    wasted_tokens: int = 0
    text: str = ""  # a digest of it


def result_of(trial: Trial, prompt: Prompt, *, arm: int, index: int, group: str) -> Result:
    result = Result(arm=arm, index=index, group=group, origin=prompt.origin)
    failure = trial.failure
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
        answer = trial.text[len(trial.reasoning) : good]
        result.right = is_right(answer, prompt.expected)
        if not result.right and not failure:
            result.answer = Excerpt(answer, len(answer)).sides(_KEPT_OF_AN_ANSWER)[0]
            result.expected = masked(" or ".join(prompt.expected))[-_KEPT_OF_AN_ANSWER:]
    discarded = int(trial.note.get("discarded_tokens") or 0)
    result.tokens = trial.tokens + discarded
    result.wasted_tokens = round(trial.tokens * (1 - good / len(trial.text))) + discarded if trial.text else discarded
    result.length_limited = trial.ending == "length"
    result.guard_action = str(trial.note.get("action") or "")
    result.prompt_tokens, result.prompt_estimate = trial.usage.prompt or 0, request.estimated_prompt_tokens
    result.text = digest(trial.text)
    return result


def _good_length(trial: Trial) -> int:
    failure = trial.failure
    if not failure or failure.kind == "leak":
        return len(trial.text)
    starts = {"reasoning": 0, "content": len(trial.reasoning), "tool_args": len(trial.reasoning + trial.content)}
    return min(len(trial.text), starts[failure.channel] + failure.onset)
