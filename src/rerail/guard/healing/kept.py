"""The text of a failed attempt that a retry continues."""

import re
from typing import get_args

from msgspec.structs import replace

from rerail.guard.healing.attempt import Attempt
from rerail.guard.healing.holdback import Delivery
from rerail.guard.healing.retries import Prefix
from rerail.guard.wire.events import Channel, Opaque, Text

_LONGEST_REWIND = 600  # characters
_SAME_ENDINGS = (24, 12)  # characters in which a shortened prefill ends as the sent text does


class KeptText:
    """Copies of a loop lead a model back into it. So those that the client already has are left out of the prefill."""

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._omitted: dict[Channel, list[tuple[int, int]]] = {channel: [] for channel in get_args(Channel)}
        self._good: list[Text | Opaque] = []

    def sent(self, channel: Channel) -> str:
        """Returns the text that the client has, as the model is to see it."""
        text = self._delivery.text(channel)
        for start, end in self._omitted[channel]:
            text = text[:start] + text[end:]
        return text

    def take(self, failed: Attempt) -> Prefix:
        """Returns all the good text of an attempt, sent or not."""
        self._good, failure = failed.good(), failed.failure
        if failure.kind == "loop" and failure.channel != "tool_args":
            self._omit_copies(failure.channel, failed.bad_from)
        reasoning, content = (self.sent(channel) + self._held(channel) for channel in ("reasoning", "content"))
        return Prefix(reasoning, content, thinking=bool(reasoning) and not content and failure.channel == "reasoning")

    def unsent_part_of(self, keep: Prefix) -> list[Text | Opaque]:
        """Returns the pieces that bring the client's text up to a prefix, which may be more or less than was good."""
        wanted: dict[Channel, str] = {"reasoning": keep.reasoning, "content": keep.content}
        missing = {channel: text[len(self.sent(channel)) :] for channel, text in wanted.items()}
        pieces: list[Text | Opaque] = []
        for piece in self._good if keep else ():
            if isinstance(piece, Opaque):
                pieces.append(piece)
            elif text := missing.get(piece.channel):
                fits = text.startswith(piece.text)
                pieces.append(piece if fits else replace(piece, text=text, logprobs=None))
                missing[piece.channel] = text[len(piece.text) :] if fits else ""
        return pieces + [Text(text, channel) for channel, text in missing.items() if text]

    def _held(self, channel: Channel) -> str:
        return "".join(piece.text for piece in self._good if isinstance(piece, Text) and piece.channel == channel)

    def _omit_copies(self, channel: Channel, onset: int) -> None:
        sent, held = self.sent(channel), self._held(channel)
        for size in _SAME_ENDINGS:
            ending = (sent + held)[-max(size, len(held)) :]
            earliest = (sent + held).find(ending, max(0, onset - len(ending))) + len(ending) - len(held)
            if onset < len(sent) and earliest < len(sent):
                self._omitted[channel].append((earliest, len(sent)))
                return


def rest_of_sentence(failed: Attempt) -> str:
    """Returns the text from the cut to the end of its sentence, if that is near."""
    buffer = failed.failed_buffer
    cut = failed.cuts()[buffer]
    rest = re.match(r"[^\n.!?。]{0,200}(?:[.!?。]|(?=\n))", buffer.text[max(0, cut - 1) : cut + 202])
    return rest[0][1:] if rest and cut else ""


def first_copy(failed: Attempt) -> int:
    """A loop's onset is the start of its second copy. Returns the start of the first, or else the onset."""
    text, onset = failed.failed_buffer.text, failed.failure.onset
    opening = text[onset : onset + _SAME_ENDINGS[0]]
    start = text.rfind(opening, max(0, onset - _LONGEST_REWIND), onset + len(opening) - 1)
    return onset if start < 0 else start
