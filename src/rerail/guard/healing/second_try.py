"""The one retry of a reply whose calls are held. The model sees that reply with a note, and answers afresh.

The retry is held whole, so that the first reply can still go out as it came.
"""

from rerail.guard.calls.problems import NOT_RUN
from rerail.guard.healing.attempt import Attempt
from rerail.guard.healing.holdback import Delivery
from rerail.guard.healing.judge import Piece
from rerail.guard.wire.events import Call, Text


def is_better(retry: Attempt, first: Attempt) -> bool:
    """A stuck agent may as well answer in words. In place of a broken call, words would end its run."""
    choice = retry.judge.choices[0]
    if choice.failure or choice.review.problem or not choice.end or choice.end.cut_short:
        return False
    if any(NOT_RUN in buffer.text for buffer in choice.buffers if buffer.channel == "content"):
        return False  # a weak model recites the note, which must stay out of the client's history
    return bool(choice.review.calls) or first.failure.kind == "repeated-call"


def join(first: Attempt, retry: Attempt, delivery: Delivery) -> None:
    """If the client has any of the first reply's text, puts the rest of that text before the retry."""
    if not any(delivery.deltas):
        return
    failed = first.judge.choices[0].failed_buffer
    assert failed
    unsent = first.holdback.preview({failed: first.failure.onset})
    kept = [piece for piece in unsent if isinstance(piece, Text) and piece.channel != "tool_args"]
    added = retry.holdback.preview(retry.holdback.cuts)
    if said := delivery.text("content") + _content(kept):
        # Reasoning cannot follow an answer, and models often introduce the new call as they did the old one.
        is_repeated = _content(added).strip() == said.strip() and any(isinstance(piece, Call) for piece in added)
        dropped = ("reasoning", "content") if is_repeated else ("reasoning",)
        added = [piece for piece in added if not (isinstance(piece, Text) and piece.channel in dropped)]
    last_channel = "content" if said else "reasoning"
    if any(isinstance(piece, Text) and piece.channel == last_channel and piece.text.strip() for piece in added):
        kept.append(Text("\n\n", "content" if said else "reasoning"))
    retry.holdback.queue.clear()
    retry.holdback.append([*kept, *added])


def _content(pieces: list[Piece] | list[Text]) -> str:
    return "".join(piece.text for piece in pieces if isinstance(piece, Text) and piece.channel == "content")
