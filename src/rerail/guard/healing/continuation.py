"""Engines ignore fields that they do not know, so a retry must prove that it continues the kept text."""

import re
from enum import Enum

from msgspec.structs import replace

from rerail.guard.detection import Detector
from rerail.guard.healing.buffer import has_word
from rerail.guard.healing.retries import Retry
from rerail.guard.prefix import shared_length
from rerail.guard.wire.events import Call, Done, End, Event, Frame, Text

_SAME_OPENING = 16  # bytes of letters and digits, so fewer characters in a script where each says more
_SHORTEST_OPENING = 4
_SHORTEST_OVERLAP, _LONGEST_OVERLAP = 8, 2000  # characters
_ENOUGH_OF_A_TURN = 100  # characters that show how a new turn begins
_ENDS_A_SENTENCE = re.compile(r"""(?:[.!?。！？…]["'”’)*]*|```)\s*\Z""")
_PREAMBLE = re.compile(
    r"\s*(?:(?:sure|certainly|of course|okay|here(?:'s| is| are)|continu|i apologi|sorry)\b[^\n]{0,90}[:!.]\s*\n+)?"
    r"(?:\.{3}|…)?",
    re.IGNORECASE,
)
_OPENING_FENCE = re.compile(r"\s*```\w+\n")


class Verdict(Enum):
    UNDECIDED = "it is too early to say"
    CONTINUES = "it continues the kept text"
    STARTED_OVER = "the engine started over"
    ADDED_NOTHING = "it added nothing"
    LOOPED = "its reasoning looped"


class ContinuationCheck:
    """Holds the first frames of a retry until they show whether they continue the kept text.

    Args:
        retry: What the engine was asked for.
        space: The white space that followed the kept text in the failed attempt.
        may_add_nothing: Whether the kept text can be a whole reply, even if it does not end a sentence.
    """

    def __init__(self, retry: Retry, space: str, *, may_add_nothing: bool) -> None:
        self._keep, self._new_turn, self._space = retry.keep, retry.new_turn, space
        self._may_add_nothing = may_add_nothing
        thinking = retry.keep.thinking and not retry.new_turn
        self._channel = "reasoning" if thinking else "content"
        self._kept = retry.keep.reasoning if thinking else retry.keep.content
        self._new_reasoning = Detector(channel="reasoning", kinds=("loop", "garble"))
        self._events: list[Event] = []
        self._new = ""

    def feed(self, frames: list[Frame]) -> Verdict:
        events = [event for frame in frames for event in frame.events]
        self._events += events
        verdicts = (self._read(event) for event in events)
        return next((verdict for verdict in verdicts if verdict is not Verdict.UNDECIDED), Verdict.UNDECIDED)

    def frames(self) -> list[Frame]:
        """Returns all that the retry has said, less what the client has already."""
        skipped = self._skipped()
        events: list[Event] = [Text(self._space or "\n")] if self._needs_space(skipped) else []
        for event in self._events:
            if isinstance(event, Text) and event.channel == "reasoning" != self._channel and self._keep:
                continue  # the client's reasoning is closed
            if skipped and isinstance(event, Text) and event.channel == self._channel:
                event, skipped = (
                    replace(event, text=event.text[skipped:], logprobs=None),
                    max(0, skipped - len(event.text)),
                )
            events.append(event)
        return [Frame(b"", [event]) for event in events]

    def _read(self, event: Event) -> Verdict:
        if isinstance(event, Text) and event.channel == self._channel:
            self._new += event.text
            return self._compare(final=False)
        if isinstance(event, Text) and event.channel == "reasoning":
            return self._read_reasoning(event.text)
        if isinstance(event, End | Done) and self._kept and not self._new[self._skipped() :].strip():
            is_whole = self._may_add_nothing and not self._new_turn
            return Verdict.CONTINUES if is_whole else Verdict.ADDED_NOTHING
        if isinstance(event, Call | End | Done) or (isinstance(event, Text) and event.text.strip()):
            return self._compare(final=True)
        return Verdict.UNDECIDED

    def _read_reasoning(self, text: str) -> Verdict:
        if self._new_turn:  # which has reasoning of its own, for the model alone
            return Verdict.LOOPED if self._new_reasoning.feed(text) else Verdict.UNDECIDED
        if not has_word(text):  # colibri keeps a connection alive with full stops
            return Verdict.UNDECIDED
        return Verdict.STARTED_OVER if self._keep else Verdict.CONTINUES

    def _compare(self, *, final: bool) -> Verdict:
        skipped = self._skipped()
        rest = self._new[skipped:]
        if not final and (not rest.strip() or (self._new_turn and self._kept and self._may_still_overlap(rest))):
            return Verdict.UNDECIDED
        if self._overlap(self._preamble()):
            return Verdict.CONTINUES
        kept, new = _letters(self._kept), _letters(rest)
        if not final and kept and kept.startswith(new):
            return Verdict.UNDECIDED
        shared = shared_length(kept, new)
        same_opening = shared >= max(_SHORTEST_OPENING, min(_SAME_OPENING, len(kept)))
        return Verdict.STARTED_OVER if same_opening or (kept and self._opens_a_reply(rest)) else Verdict.CONTINUES

    def _may_still_overlap(self, rest: str) -> bool:
        return len(self._new) < _ENOUGH_OF_A_TURN or (
            not self._overlap(self._preamble()) and rest.strip() in self._kept
        )

    def _opens_a_reply(self, new: str) -> bool:
        """A capital letter does, if it is glued to a whole word, or in a new turn follows half a sentence."""
        if self._new_turn:
            return self._kept[-1].isalnum() and "\n" not in self._space and bool(re.match(r"\W*[A-Z][a-z]", new))
        return bool(self._space) and not self._kept[-1].isspace() and new.lstrip("*#_>")[:1].isupper()

    def _skipped(self) -> int:
        """Returns how much of the retry's text the client must not get: a preamble, and text that it has."""
        start = self._preamble()
        start += self._overlap(start)
        # The prefill ends in no white space, so the retry writes again any that was sent.
        sent_space = self._kept[len(self._kept.rstrip()) :]
        return start + shared_length(sent_space, self._new[start:])

    def _preamble(self) -> int:
        if not self._new_turn or not self._kept or not (preamble := _PREAMBLE.match(self._new)):
            return 0
        in_code = self._kept.count("```") % 2
        fence = _OPENING_FENCE.match(self._new, preamble.end()) if in_code else None
        return 0 if self._overlap(0) else (fence or preamble).end()

    def _overlap(self, start: int) -> int:
        """Measures an echo of the kept text. A new turn may also repeat only its last words."""
        kept, new = self._kept.strip(), self._new[start:].lstrip()
        sizes = range(min(len(kept), len(new), _LONGEST_OVERLAP), _SHORTEST_OVERLAP - 1, -1) if self._new_turn else ()
        size = next((size for size in (len(kept), *sizes) if kept and new.startswith(kept[-size:])), 0)
        return size and len(self._new) - start - len(new) + size

    def _needs_space(self, skipped: int) -> bool:
        glued = self._kept[-1:].strip() and not re.match(r"[\s,.;:!?)]|\Z", self._new[skipped:])
        return self._new_turn and bool(glued) and not self._overlap(self._preamble())


def ends_a_sentence(text: str) -> bool:
    return _ENDS_A_SENTENCE.search(text[-16:]) is not None


def _letters(text: str) -> bytes:
    """Drops the markup, spacing and letter case, in which a fresh start may differ from the first."""
    return re.sub(r"[\W_]+", "", text).casefold().encode(errors="replace")
