"""Engines ignore fields that they do not know, so a retry must prove that it continues the kept text."""

import re
from enum import Enum
from os.path import commonprefix

from msgspec.structs import replace

from rerail.guard.healing.buffer import has_word
from rerail.guard.healing.retries import Prefix
from rerail.guard.wire.events import Call, Done, End, Event, Frame, Text

_SAME_OPENING = 16  # bytes of letters and digits, so fewer characters in a script where each says more
_SHORTEST_OPENING = 4
_ENDS_A_SENTENCE = re.compile(r"""(?:[.!?。！？…]["'”’)*]*|```)\s*\Z""")


class Verdict(Enum):
    UNDECIDED = "it is too early to say"
    CONTINUES = "it continues the kept text"
    STARTED_OVER = "the engine started over"
    ADDED_NOTHING = "it added nothing"


class ContinuationCheck:
    """Holds the first frames of a retry until they show whether they continue the kept text."""

    def __init__(self, keep: Prefix, *, cut_after_a_word: bool) -> None:
        self._keep, self._cut_after_a_word = keep, cut_after_a_word
        self._channel = "reasoning" if keep.thinking else "content"
        self._kept = keep.reasoning if keep.thinking else keep.content
        self._events: list[Event] = []
        self._new = ""

    def feed(self, frames: list[Frame]) -> Verdict:
        events = [event for frame in frames for event in frame.events]
        self._events += events
        verdicts = (self._read(event) for event in events)
        return next((verdict for verdict in verdicts if verdict is not Verdict.UNDECIDED), Verdict.UNDECIDED)

    def frames(self) -> list[Frame]:
        """Returns all that the retry has said, less an echo of the kept text."""
        echo, events = self._echo_length(), []
        for event in self._events:
            if isinstance(event, Text) and event.channel == "reasoning" and self._keep and not self._keep.thinking:
                continue  # a keep-alive, since the reasoning is closed
            if echo and isinstance(event, Text) and event.channel == self._channel:
                event, echo = replace(event, text=event.text[echo:], logprobs=None), max(0, echo - len(event.text))
            events.append(event)
        return [Frame(b"", [event]) for event in events]

    def _read(self, event: Event) -> Verdict:
        if isinstance(event, Text) and event.channel == self._channel:
            self._new += event.text
            return self._compare(final=False)
        if isinstance(event, Text) and event.channel == "reasoning":
            if not has_word(event.text):  # colibri keeps a connection alive with full stops
                return Verdict.UNDECIDED
            return Verdict.STARTED_OVER if self._keep else Verdict.CONTINUES
        if isinstance(event, End | Done) and self._adds_nothing():
            return Verdict.ADDED_NOTHING
        if isinstance(event, Call | End | Done) or (isinstance(event, Text) and event.text.strip()):
            return self._compare(final=True)
        return Verdict.UNDECIDED

    def _adds_nothing(self) -> bool:
        """Whether the retry has ended at once, and leaves the kept text in the middle of a sentence."""
        added = self._new[self._echo_length() :]
        return bool(self._kept) and not added.strip() and not _ENDS_A_SENTENCE.search(self._kept[-16:])

    def _echo_length(self) -> int:
        kept, new = self._kept.lstrip(), self._new.lstrip()
        return len(self._new) - len(new) + len(kept) if kept and new.startswith(kept) else 0

    def _compare(self, *, final: bool) -> Verdict:
        if echo := self._echo_length():
            return Verdict.CONTINUES if final or self._new[echo:].strip() else Verdict.UNDECIDED
        kept, new = _letters(self._kept), _letters(self._new)
        if not final and (kept.startswith(new) if kept else not self._new.strip()):
            return Verdict.UNDECIDED
        shared = len(commonprefix([kept, new]))  # noqa: RUF071 (these are not paths)
        same_opening = shared >= max(_SHORTEST_OPENING, min(_SAME_OPENING, len(kept)))
        # After a whole word comes a space or a mark. A capital letter glued to it opens a new reply.
        glued = self._cut_after_a_word and self._new.lstrip("*#_>")[:1].isupper()
        return Verdict.STARTED_OVER if same_opening or (glued and kept) else Verdict.CONTINUES


def _letters(text: str) -> bytes:
    """Drops the markup, spacing and letter case, in which a fresh start may differ from the first."""
    return re.sub(r"[\W_]+", "", text).casefold().encode(errors="replace")
