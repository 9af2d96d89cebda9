"""Engines ignore fields that they do not know, so a continuation must prove that it is one."""

from os.path import commonprefix

from msgspec.structs import replace

from rerail.guard.healing.ladder import Prefix
from rerail.guard.wire.events import Call, Done, End, Event, Frame, Text

_SAME_OPENING = 20  # characters; a text that shares this many with the kept one has started over


class Seam:
    """Keeps the first frames of a retry until they show whether they continue the kept text."""

    def __init__(self, keep: Prefix, *, ends_a_word: bool) -> None:
        self.joined = False
        self.started_over = False
        self._keep = keep
        self._ends_a_word = ends_a_word
        self._frames: list[Frame] = []
        self._channel = "reasoning" if keep.thinking else "content"
        self._new = ""

    def admit(self, frames: list[Frame]) -> list[Frame]:
        """Nothing while in doubt, then all frames so far, less an echo of the kept text."""
        self._frames += frames
        for event in (event for frame in frames for event in frame.events):
            if isinstance(event, Text) and event.channel == self._channel:
                self._new += event.text
            elif isinstance(event, Text) and event.channel == "reasoning" and event.text.strip():
                self.started_over = bool(self._keep)
                self.joined = not self.started_over
            elif not (isinstance(event, Call | End | Done) or (isinstance(event, Text) and event.text.strip())):
                continue
            if not self.joined and not self.started_over:
                self._judge(final=not isinstance(event, Text) or event.channel != self._channel)
            if self.joined or self.started_over:
                break
        return self._without_echo() if self.joined else []

    @property
    def _kept(self) -> str:
        return self._keep.reasoning if self._keep.thinking else self._keep.content

    def _judge(self, *, final: bool) -> None:
        kept, new = self._kept, self._new
        if not final and (not new.strip() or (kept.startswith(new) and new != kept)):
            return
        if not new.startswith(kept):
            same_opening = len(commonprefix([kept, new])) >= _SAME_OPENING  # noqa: RUF071
            # After a whole word comes a space or a mark. A capital letter glued to it opens a new reply.
            self.started_over = same_opening or (self._ends_a_word and new[:1].isupper())
        self.joined = not self.started_over

    def _without_echo(self) -> list[Frame]:
        echo = len(self._kept) if self._new.startswith(self._kept) else 0
        events: list[Event] = []
        for event in (event for frame in self._frames for event in frame.events):
            if isinstance(event, Text) and event.channel == "reasoning" and self._keep and not self._keep.thinking:
                continue  # blank, and the reasoning is closed
            if echo and isinstance(event, Text) and event.channel == self._channel:
                event, echo = (
                    replace(event, text=event.text[echo:], logprobs=None),
                    max(0, echo - len(event.text)),
                )
            events.append(event)
        return [Frame(b"", [event]) for event in events]
