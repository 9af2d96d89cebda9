"""Judges the calls of one reply, and words what the model is told about them."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rerail.guard.calls.call import Offer, ToolCall, arguments_of
from rerail.guard.calls.recovery import TextCalls
from rerail.guard.calls.schema import errors_in
from rerail.guard.calls.stuck import REPEATS, Repeats, repeats_of
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import function_call, given

NOT_RUN = "This call was not run"  # how every note begins
_QUOTED = 300  # characters of arguments or of a result in a note
_LONGEST_NAME = 80


class Problem(NamedTuple):
    """What is wrong with a reply's calls.

    Attributes:
        kind: `repeated-call`, `invalid-call`, or `leak` for a call in text that cannot be used.
        reason: One line for a person.
        notes: What the model is told in place of each call's result.
        last_word: The sentence that ends the turn, if the repeats have met the user's limit.
    """

    kind: str
    reason: str
    notes: list[str]
    last_word: str = ""


def stuck(calls: Sequence[ToolCall], messages: Sequence[Json], max_repeats: int | None) -> Problem | None:
    repeats = repeats_of(calls, messages, max(REPEATS, max_repeats or 0))
    at_limit = max_repeats is not None and repeats.reach(max_repeats)
    if not at_limit and not repeats.reach(REPEATS):
        return None
    names = " and ".join(dict.fromkeys(call.name[:_LONGEST_NAME] for turn in repeats.cycle for call in turn.calls))
    times = "once" if repeats.times == 1 else f"{repeats.times} times"
    least = min(REPEATS, repeats.times)  # the same words on every turn, so that a false alarm can be marked
    reason = f"{names} had been called {least} or more times with the same arguments and results"
    last_word = f"I stopped here, because I have called {names} {times} with the same result and made no progress."
    return Problem("repeated-call", reason, [_nudge(repeats)] * len(calls), last_word if at_limit else "")


def _nudge(repeats: Repeats) -> str:
    lines = [f"{NOT_RUN}. You have already done the following {repeats.times} times, with the same result:"]
    for turn in repeats.cycle:
        lines += [f"Call: {call.name} {_shortened(call.arguments)}" for call in turn.calls[:3]]
        lines += [f"Result: {_shortened(result) or '(empty)'}" for result in turn.results[:3]]
    lines.append(
        "Doing it again will not help. Try other arguments or another tool, or tell the user what you have found. "
        "Repeat the call only if you are waiting for something to change."
    )
    return "\n".join(lines)


def invalid(calls: Sequence[ToolCall], offer: Offer) -> Problem | None:
    errors = errors_in(calls, offer)
    for call, error in zip(calls, errors, strict=True):
        if error:
            reason = f"the call to {call.name[:_LONGEST_NAME]} is not valid: {error}"
            return Problem("invalid-call", reason, list(map(_correction, calls, errors)))
    return None


def unusable(found: TextCalls, offer: Offer) -> Problem | None:
    """Returns why calls that were left as text cannot become real ones, if they cannot."""
    if found.error:
        notes = [_correction(found.calls[0], f"it could not be read ({found.error})")]
    elif problem := invalid(found.calls, offer):
        notes = problem.notes
    else:
        return None
    return Problem("leak", f"a broken call to {found.calls[0].name} arrived as text", notes)


def _correction(call: ToolCall, error: str) -> str:
    if not error:
        return f"{NOT_RUN}, because another in the same turn is not valid. Make it again with that one."
    return f"{NOT_RUN}: {error}.\nYou wrote: {_shortened(call.arguments)}\nCorrect it and try again."


def _shortened(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _QUOTED else f"{text[: _QUOTED // 2]} […] {text[-_QUOTED // 2 :]}"


def follow_up(content: str, reasoning: str, calls: Sequence[ToolCall], notes: Sequence[str]) -> tuple[Json, ...]:
    """Returns the messages that a retry adds to the prompt: the held reply, and a note as the result of each call.

    A user's message would not do. Some chat templates refuse one after a result, and others then drop all earlier
    reasoning, which loses the prefix cache.
    """
    made, results = [], []
    for call, note in zip(calls, notes, strict=True):
        arguments = "{}"  # engines refuse a history whose arguments are not JSON
        with suppress(ValueError):
            arguments = call.arguments if arguments_of(call) else arguments
        made.append(function_call(new_call_id(), call.name, arguments))
        results.append({"role": "tool", "tool_call_id": made[-1]["id"], "content": note})
    return given(role="assistant", content=content, reasoning_content=reasoning or None, tool_calls=made), *results


def new_call_id() -> str:
    return uuid.uuid4().hex[:9]  # Mistral's templates take only nine letters and digits
