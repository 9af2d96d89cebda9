"""One run of text in one channel: its detector, and how much of it may go out."""

import logging
import math
import re
from collections.abc import Collection

from msgspec.structs import replace

from rerail.guard.calls.watch import BareCallWatch
from rerail.guard.detection import Finding, Watch
from rerail.guard.healing.false_alarms import LenientWatch
from rerail.guard.wire.events import Channel, Text
from rerail.guard.wire.logprobs import without_last

LAG = 400  # characters
_LAG_SHARE = 0.75  # of the text after the opening, so the lag builds up without a standstill
_WORD = re.compile(r"[^\W_]")
_LONGEST_WORD = 24  # in scripts without spaces, any place will do for a cut

log = logging.getLogger("rerail")


def has_word(text: str) -> bool:
    return _WORD.search(text) is not None


class ChannelBuffer:
    """Feeds text to a detector, and keeps two marks in it.

    Attributes:
        trusted: The index up to which nothing is suspect.
        released: The index up to which text goes out at once. It also stays behind the newest text.
        whole: Whether the text waits for the end of the reply, as a tool call does.
        noise: Spans that carry nothing, and are dropped.
    """

    def __init__(
        self, watch: Watch | LenientWatch, channel: Channel, *, whole: bool = False, tools: Collection[str] = ()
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
        self._opening_end = 0

    @classmethod
    def empty(cls) -> "ChannelBuffer":
        """Makes a buffer for an event that waits for nothing but its turn."""
        buffer = cls(Watch(kinds=()), "content")
        buffer.release_all()
        return buffer

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def feed(self, text: str) -> Finding | None:
        self._pieces.append(text)
        self.length = trusted = length = self.length + len(text)
        try:
            if finding := self.watch.feed(text):
                return finding
        except Exception:
            self._stop_checking()
        if self.watch.suspect_from is not None:
            trusted = self.watch.suspect_from
        if self._bare_calls:
            for call_at in (self.watch.call_at, self._bare_calls.feed(text)):
                if call_at is not None and call_at < trusted:
                    trusted = call_at
        if not self._opening_end and trusted == length and has_word(text):
            self._opening_end = length
        self.trusted = trusted
        if self._opening_end:  # this runs for every token, and `min` would double its time
            lag = (length - self._opening_end) * _LAG_SHARE
            released = length - (lag if lag < LAG else LAG)
            self.released = released if released < trusted else trusted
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
        text = self.text
        if onset > sent and text[onset : onset + 1].isalnum():
            partial = re.search(rf"(?<!\S)\S{{1,{_LONGEST_WORD}}}\Z", text[max(0, onset - 2 * _LONGEST_WORD) : onset])
            onset -= len(partial[0]) if partial else 0
        elif closing_marks := re.match(r"[^\w\s]{1,3}(?=\s)", text[onset : onset + 4]):
            onset += closing_marks.end()
        cut = len(text[:onset].rstrip()) if has_word(text[:onset]) else 0
        if cut >= sent:
            return cut
        rest = re.match(rf"\w{{1,{_LONGEST_WORD}}}\b", text[sent:]) if text[sent - 1].isalnum() else None
        return sent + (rest.end() if rest else 0)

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
