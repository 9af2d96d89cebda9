"""Findings that the user has marked as wrong, and a detector that reads on past them."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

from rerail.guard.detection import Finding, Watch
from rerail.guard.detection.finding import excerpt

KNOWN_BY_TEXT = ("loop", "garble", "suspect")  # the others are known by their reason, which quotes any marker
_SAMPLE = 240  # characters from the onset, as an incident keeps them
_SHINGLE = 6
_ALIKE = 0.6  # the share of one text's shingles that the other must have
_DISTINCTIVE = 100  # a sample with so many different shingles may be only a part of its cycle
_OVERLAP = 32  # characters that are read again after a pass, since a marker may have begun in them
_NUMBER, _LETTER = re.compile(r"\d+"), re.compile(r"[^\W\d_]")


@dataclass(frozen=True)
class FalseAlarm:
    """A marked incident. `text` is the reply from the onset on."""

    kind: str
    reason: str
    model: str
    text: str

    @cached_property
    def _shingles(self) -> list[str]:
        return _shingles(self.text)

    def is_in(self, found: set[str], opening: list[str]) -> bool:
        """Takes the shingles of a finding's whole text, and those of its opening."""
        own, distinct = self._shingles, set(self._shingles)
        if len(distinct) >= _DISTINCTIVE:  # its first half may be the healthy text that led up to it
            return _share(own[len(own) // 2 :], found) >= _ALIKE
        return _share(own, found) >= _ALIKE and _share(opening, distinct) >= _ALIKE


def is_false_alarm(marks: Collection[FalseAlarm], model: str, kind: str, reason: str, text: str) -> bool:
    """Whether a finding, whose text is given from its onset on, has the pattern of one that was marked.

    Texts are compared by their short pieces, so that it does not matter where in its cycle a loop begins.
    """
    if not marks or kind not in KNOWN_BY_TEXT:
        return any((mark.kind, mark.reason, mark.model) == (kind, reason, model) for mark in marks)
    found, opening = set(_shingles(text)), _shingles(text[:_SAMPLE])
    return any(mark.kind in KNOWN_BY_TEXT and mark.is_in(found, opening) for mark in marks)


def _shingles(text: str) -> list[str]:
    if _LETTER.search(text):  # numbers among words are counters and values, which differ from reply to reply
        text = _NUMBER.sub("0", text)
    return [text[start : start + _SHINGLE] for start in range(len(text) - _SHINGLE + 1)]


def _share(pieces: Collection[str], among: Collection[str]) -> float:
    return sum(piece in among for piece in pieces) / len(pieces) if pieces else 0


class LenientWatch:
    """Stands in for a `Watch`. After a false alarm it gives the rest of the text to a new one."""

    def __init__(self, new_watch: Callable[[], Watch], marks: Collection[FalseAlarm], model: str) -> None:
        self.noise: list[tuple[int, int]] = []
        self._new_watch, self._marks, self._model = new_watch, marks, model
        self._watch = new_watch()
        self._start = 0  # where the text of the current watch begins in the whole
        self._pieces: list[str] = []  # that text
        self._noise_read = 0
        self._passed_garble = ""  # the text just before `_start`, if that was marked garble

    @property
    def suspect_from(self) -> int | None:
        return self._in_whole(self._watch.suspect_from)

    @property
    def call_at(self) -> int | None:
        return self._in_whole(self._watch.call_at)

    @property
    def marker_from(self) -> int | None:
        return self._in_whole(self._watch.marker_from)

    def lower_threshold(self) -> None:
        self._watch.lower_threshold()

    def feed(self, delta: str) -> Finding | None:
        self._pieces.append(delta)
        finding = self._watch.feed(delta)
        while finding and self._passes(finding):
            finding = self._read_on(finding)
        return self._report(finding)

    def finish(self, truncated: bool = False) -> Finding | None:
        finding = self._watch.finish(truncated)
        return self._report(None if finding and self._passes(finding) else finding)

    def _passes(self, finding: Finding) -> bool:
        text = "".join(self._pieces)[finding.onset : finding.at]
        # Marked garble may go on for longer than its sample. It does while its characters stay the same.
        if finding.kind == "garble" and finding.onset < _SAMPLE and _share(text, set(self._passed_garble)) > 0.9:
            return True
        return is_false_alarm(self._marks, self._model, finding.kind, finding.reason, text)

    def _read_on(self, passed: Finding) -> Finding | None:
        self._take_noise()
        text = "".join(self._pieces)
        resume = max(passed.at - _OVERLAP if passed.kind in KNOWN_BY_TEXT else passed.at, passed.onset + 1)
        self._passed_garble = text[passed.onset : passed.at] if passed.kind == "garble" else ""
        self._watch, self._pieces, self._noise_read = self._new_watch(), [text[resume:]], 0
        self._start += resume
        return self._watch.feed(text[resume:])

    def _report(self, finding: Finding | None) -> Finding | None:
        self._take_noise()
        return finding and replace(finding, onset=self._start + finding.onset, at=self._start + finding.at)

    def _take_noise(self) -> None:
        """Copies the watch's new spans of noise, except for markup that was marked."""
        for start, end in self._watch.noise[self._noise_read :]:
            quoted = excerpt("".join(self._pieces)[start:end].strip())
            is_marked = any(mark.model == self._model and mark.reason.endswith(quoted) for mark in self._marks)
            is_new = not self.noise or self._start + start >= self.noise[-1][1]
            if is_new and not is_marked:
                self.noise.append((self._start + start, self._start + end))
        self._noise_read = len(self._watch.noise)

    def _in_whole(self, index: int | None) -> int | None:
        return None if index is None else self._start + index
