"""Applies the checks of `guard.calls` to a choice that has ended, which may recover a call or hold one."""

from dataclasses import replace

from rerail.guard.calls.call import Offer, ToolCall
from rerail.guard.calls.formats import RESULT_OPENER
from rerail.guard.calls.problems import Problem, follow_up, new_call_id
from rerail.guard.calls.review import Review, Reviewer
from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.choice import Choice
from rerail.guard.wire.events import Call, End, Text


def check_calls(choice: Choice) -> None:
    """Recovers calls that were left as text, and fails those that the model should think about again."""
    request, policy = choice.request, choice.policy
    if not choice.calls and not (request.tools and "leak" in policy.kinds):
        return
    reviewer = _reviewer(choice)
    if choice.calls:
        calls = [ToolCall(choice.names.get(number, ""), buffer.text) for number, buffer in choice.calls.items()]
        buffer, review = next(iter(choice.calls.values())), reviewer.of_calls(calls)
    else:
        buffer = next((buffer for buffer in reversed(choice.buffers) if buffer.text.strip()), choice.last_buffer)
        if buffer.channel == "reasoning" and choice.has_content():
            return
        review = reviewer.of_text(buffer.text, allows_bare=buffer.channel == "content" and not request.structured)
    if review.recovered and choice.is_marked(buffer, "leak", review.leak, slice(0)):
        return
    if review.problem and choice.is_marked(buffer, review.problem.kind, review.problem.reason, slice(0)):
        review = review._replace(problem=None) if review.recovered or choice.calls else Review()
    choice.review = review
    if review.recovered:
        _recover(choice, buffer, review.start or 0)
    if review.problem:
        _hold_calls(choice, buffer, review.start or 0, review.problem)


def recover_before_runaway(choice: Choice) -> None:
    """A model whose call is not taken up often goes on to invent its result."""
    buffer, failure = choice.failed_buffer, choice.failure
    if not (buffer and failure and choice.heals and choice.request.tools) or choice.calls:
        return
    if RESULT_OPENER.match(buffer.text, failure.onset):
        review = _reviewer(choice).of_text(buffer.text[: failure.onset], allows_bare=False)
        if review.recovered and not (review.problem and review.problem.last_word):
            choice.review = review
            _recover(choice, buffer, review.start or 0)


def _reviewer(choice: Choice) -> Reviewer:
    return Reviewer(Offer.of_request(choice.request), lambda: choice.request.messages, choice.policy.max_repeats)


def _recover(choice: Choice, buffer: ChannelBuffer, start: int) -> None:
    choice.warning = choice.describe(buffer, "leak", choice.review.leak, start)
    if choice.heals:
        choice.warning = replace(choice.warning, action="healed")
        choice.cuts, choice.end = {buffer: start}, End("tool_calls")
        for number, call in enumerate(choice.review.calls):
            choice.added += [Call(new_call_id(), call.name, 0, number), Text(call.arguments, "tool_args", 0, number)]


def _hold_calls(choice: Choice, buffer: ChannelBuffer, start: int, problem: Problem) -> None:
    failure = choice.describe(buffer, problem.kind, problem.reason, start)
    content, reasoning = (
        "".join(other.text[: start if other is buffer else None] for other in choice.buffers if other.channel == name)
        for name in ("content", "reasoning")
    )
    if problem.last_word and choice.policy.mode != "observe" and choice.request.choices == 1:
        choice.cuts, choice.end = dict.fromkeys(choice.calls.values(), 0) | {buffer: start}, End("stop")
        choice.added = [Text(f"\n\n{problem.last_word}" if content.strip() else problem.last_word)]
        choice.warning = replace(failure, action="stopped")
    elif choice.heals and choice.sent is None:
        choice.failure = replace(failure, follow_up=follow_up(content, reasoning, choice.review.calls, problem.notes))
        choice.failed_buffer = buffer
    else:
        choice.warning = failure
