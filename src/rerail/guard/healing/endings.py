"""The checks that need an ending: no answer, doubt at the token limit, or a repetition that the engine stopped."""

from typing import NamedTuple

from rerail.guard.detection import detect
from rerail.guard.healing.buffer import ChannelBuffer
from rerail.guard.healing.call_checks import check_calls
from rerail.guard.healing.choice import MARKUP_KINDS, Choice
from rerail.guard.prefix import shared_length
from rerail.guard.wire.events import End

_FLOOD_TOKENS = 24  # Ollama gives up after 31 equal tokens
_LOOP_COPIES = 4  # at the end of a reply that the engine ended without saying why
_SHORTEST_LOOP = 20  # characters; fewer may be an indentation or an ellipsis
_STILL_SUSPECT = "still suspect at the token limit"
_TAIL, _LONGEST_PERIOD = 8000, 2000  # characters


def check_ending(choice: Choice, end: End, *, truncated: bool, wholly_read: bool) -> None:
    """Makes the checks that need the ending. A reply that was not `wholly_read` may have an answer unseen."""
    choice.end, last = end, choice.last_buffer
    suspect_from = last.watch.suspect_from
    for buffer in choice.buffers:
        if not buffer.finished:
            choice.judge(buffer, buffer.finish(truncated=truncated and buffer is last))
    choice.check_soundness(last)
    if end.reason in ("repetition", "abort"):
        copies = 1 if end.reason == "repetition" else _LOOP_COPIES
        _check_repetition(choice, copies, "the engine ended the reply in a repetition", suspect_from)
    if choice.request.raw:
        kinds = MARKUP_KINDS.intersection(choice.policy.kinds)
        if found := detect(last.text, prompt=choice.prompt, model=choice.model, kinds=kinds):
            choice.warn(last, found.kind, found.reason, found.onset)
    elif wholly_read and not (truncated or end.cut_short or end.stop_sequence or choice.failure):
        check_calls(choice)
        if end.reason == "stop" and not choice.calls and not choice.review.calls:
            _check_answer(choice, last)
    if truncated:
        _check_cut_off(choice, last, suspect_from)


def _check_cut_off(choice: Choice, last: ChannelBuffer, suspect_from: int | None) -> None:
    had_room = not choice.request.max_tokens or choice.request.max_tokens >= _FLOOD_TOKENS
    if suspect_from is not None and choice.sent is not None:  # in a retry, a doubt counts against the text
        choice.fail(last, "suspect", _STILL_SUSPECT, suspect_from)
    elif suspect_from is not None:
        choice.warn(last, "suspect", _STILL_SUSPECT, suspect_from)
    # NaN logits give a token that engines hide. A retry would only spend the whole limit again.
    elif had_room and not choice.calls and not any(buffer.length for buffer in choice.buffers):
        choice.warn(last, "empty", "the reply met its token limit with no text", 0)


def _check_answer(choice: Choice, last: ChannelBuffer) -> None:
    request = choice.request
    # A stop string or a finished prefill can rightly leave nothing, and an empty prompt only loads the model.
    if choice.has_content() or not request.prompt or request.prefilled or request.settings.get("stop"):
        return
    if not choice.prompt.allows_silence:
        choice.fail(last, "empty", "the reply has no answer", last.length)


def explain_breakoff(choice: Choice, error: str | None) -> None:
    """Looks for bad text on which an engine gave up: llama.cpp with an error, Ollama with no ending at all."""
    last = choice.last_buffer
    if error is None:
        _check_repetition(choice, _FLOOD_TOKENS, "the engine gave up on a flood of one token", last.watch.suspect_from)
    elif "\ufffd" in error and "garble" in choice.policy.kinds:
        onset = last.length if last.watch.suspect_from is None else last.watch.suspect_from
        choice.fail(last, "garble", "the engine failed on bytes that are not UTF-8", onset)


def _check_repetition(choice: Choice, least_copies: int, reason: str, suspect_from: int | None) -> None:
    last = choice.last_buffer
    onset, copies = final_repetition(last.text)
    repeats = least_copies == 1 or (copies >= least_copies and last.length - onset >= _SHORTEST_LOOP)
    if repeats and "loop" in choice.policy.kinds and copies > 2 * choice.prompt.repetitions:
        choice.fail(last, "loop", reason, onset if suspect_from is None else min(onset, suspect_from))


class Repetition(NamedTuple):
    onset: int  # where the second copy begins
    copies: int


def final_repetition(text: str) -> Repetition:
    """Finds the longest run of exact copies at the end of a text."""
    backwards, best = text[-_TAIL:][::-1], Repetition(len(text), 1)
    for period in range(1, min(_LONGEST_PERIOD, len(backwards) // 2) + 1):
        run = shared_length(backwards, backwards[period:])
        if run >= period and len(text) - run < best.onset:
            best = Repetition(len(text) - run, 1 + run // period)
        if run + period == len(backwards):
            break
    return best
