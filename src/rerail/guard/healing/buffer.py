"""One run of text in one channel: its detector, and how much of it may go out."""

import logging
import math
import re
from collections.abc import Collection

from msgspec.structs import replace

from rerail.guard.calls.watch import BareCallWatch
from rerail.guard.detection import Finding, Watch
from rerail.guard.healing.false_alarms import LenientWatch
from rerail.guard.healing.novelty import Novelty
from rerail.guard.wire.events import Channel, Text
from rerail.guard.wire.logprobs import without_last

# Garble is found only some way past its onset, so a long reply stays further behind its newest text.
_LAG_SHARE, _MOST_LAG = 0.1, 240  # of the text so far, and in characters
_WORD = re.compile(r"[^\W_]")
_LONGEST_WORD = 24  # in scripts without spaces, any place will do for a cut

log = logging.getLogger("rerail")


def has_word(text: str) -> bool:
    return _WORD.search(text) is not None


class ChannelBuffer:
    """Feeds text to a detector, and keeps two marks in it. Without a `least_lag` it keeps none, since nothing is held.

    Attributes:
        trusted: The index up to which nothing is suspect, or even repeats earlier text.
        released: The index up to which text goes out at once. It also stays behind the newest text.
        whole: Whether the text waits for the end of the reply, as a tool call does.
        noise: Spans that carry nothing, and are dropped.
    """

    def __init__(
        self,
        watch: Watch | LenientWatch,
        channel: Channel,
        *,
        whole: bool = False,
        tools: Collection[str] = (),
        least_lag: int | None = None,
    ) -> None:
        self.watch = watch
        self.channel = channel
        self.whole = whole
        self.noise = watch.noise
        self.length = 0
        self.trusted: float = 0
        self.released: float = -1
        self.finished = False
        self._bare_calls = BareCallWatch(tools) if tools else None  # a call to one of these is held, if it is text
        self._pieces: list[str] = []
        self._call_at: int | None = None
        self._novelty = None if least_lag is None or whole else Novelty()
        self._least_lag = least_lag or 0
        self._has_opened = False

    @classmethod
    def empty(cls) -> "ChannelBuffer":
        """Makes a buffer for an event that waits for nothing but its turn."""
        buffer = cls(Watch(kinds=()), "content")
        buffer.release_all()
        return buffer

    @property
    def text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def outside_markup(self) -> float:
        """The index up to which the text can be neither half a marker nor a call."""
        if self.finished:
            return math.inf
        marks = (self.watch.marker_from, self._call_at, self.length)
        return min(mark for mark in marks if mark is not None)

    def feed(self, text: str) -> Finding | None:
        self._pieces.append(text)
        self.length = length = self.length + len(text)
        try:
            if finding := self.watch.feed(text):
                return finding
        except Exception:
            self._stop_checking()
        if not self._novelty:
            return None
        trusted = self._novelty.feed(text)
        if self._bare_calls:
            starts = (self.watch.call_at, self._bare_calls.feed(text))
            self._call_at = min((start for start in starts if start is not None), default=None)
        for doubt in (self.watch.suspect_from, self._call_at):
            if doubt is not None and doubt < trusted:
                trusted = doubt
        self.trusted = trusted
        if self._has_opened:
            behind = length - self._least_lag - min(length * _LAG_SHARE, _MOST_LAG)
            self.released = min(trusted, max(self.released, behind))  # the first word may share a chunk with others
        elif trusted == length and has_word(text):  # the first word does not wait
            self._has_opened, self.released = True, length
        return None

    def finish(self, *, truncated: bool) -> Finding | None:
        self.release_all()
        try:
            return self.watch.finish(truncated)
        except Exception:
            self._stop_checking()
            return None

    def release_all(self) -> None:
        self.finished = True
        self.trusted = self.released = math.inf

    def _stop_checking(self) -> None:
        log.exception("A detector failed; the rest of this text passes unchecked.")
        self.watch = Watch(kinds=())

    def word_boundary(self, onset: int, sent: int) -> int:
        """Finds the place for a cut: the end of a word. A prefill that ends in a word or a space derails a model."""
        text, last_good = self.text, onset
        if onset > sent and text[onset : onset + 1].isalnum():
            partial = re.search(rf"(?<!\S)\S{{1,{_LONGEST_WORD}}}\Z", text[max(0, onset - 2 * _LONGEST_WORD) : onset])
            onset -= len(partial[0]) if partial else 0
        elif closing_marks := re.match(r"[^\w\s]{1,3}(?=\s)", text[onset : onset + 4]):
            onset += closing_marks.end()
        cut = len(text[:onset].rstrip()) if has_word(text[:onset]) else 0
        if cut >= sent:
            return cut
        rest = re.match(rf"\w{{1,{_LONGEST_WORD}}}\b", text[sent:]) if text[sent - 1].isalnum() else None
        word_end = sent + (rest.end() if rest else 0)
        return min(word_end, last_good) if last_good >= sent else word_end

    def edited(self, event: Text, start: int, cut: float) -> Text | None:
        """Returns an event without noise and without what lies past the cut: itself if untouched, None if all gone."""
        text, logprobs, end = event.text, event.logprobs, start + len(event.text)
        if end > cut:
            text = text[: max(0, int(cut) - start)]
            logprobs = without_last(logprobs, len(event.text) - len(text))
        for noise_start, noise_end in reversed(self.noise):
            if noise_end <= start:
                break
            if noise_start < end:
                text = text[: max(0, noise_start - start)] + text[noise_end - start :]
        if len(text) == len(event.text):
            return event
        return replace(event, text=text, logprobs=logprobs) if text else None
