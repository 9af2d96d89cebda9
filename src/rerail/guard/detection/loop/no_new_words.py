"""Loops of paraphrase: prose that rearranges the same few words, so that hardly a sentence repeats exactly."""

import re

from rerail.guard.detection.finding import excerpt
from rerail.guard.detection.loop.suspicion import PASSAGE, Suspicion
from rerail.guard.detection.loop.wording import UNSPACED, compressed_size
from rerail.guard.detection.prompt import SONG, Prompt

_SPAN = 768
_NEWEST = 256
# Reasoning over a family tree, the most repetitive healthy prose, compressed to 0.24 for pages, never to 0.20.
_COMPRESSION_RATIO = 0.2
_VOCABULARY = 16  # fewer different words are a list of labels or moves

_LIST_NUMBER = re.compile(r"^\W{0,32}\d+[.)]", re.MULTILINE)
_NOT_PROSE = re.compile(r"[\d{}=|\\_→]|->|\[['\"]")
_WORD = re.compile(rf"[{UNSPACED}]|[^\W\d_{UNSPACED}]+")


class NoNewWords:
    """The latest prose compresses very well, and nearly all of its words came earlier."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._onset = 0
        self._end = 0  # where such text was last seen

    def step(self, text: str, chunk: str, end: int) -> Suspicion | None:
        if len(text) < _SPAN or not _has_no_new_words(text):
            return None
        if not self._end or end - self._end > _NEWEST:
            self._onset = end - _SPAN + _NEWEST // 2  # the span's start is what the rest repeats
        self._end = end
        needed = 1536 if self._prompt.asks_for(SONG) else 1024
        reason = f"only rewordings of {excerpt(text[-40:])}"
        return Suspicion(self._onset, end - self._onset, needed, reason, PASSAGE, unit=_SPAN // 3)


def _has_no_new_words(text: str) -> bool:
    recent = _LIST_NUMBER.sub("", text[-_SPAN:])
    if _NOT_PROSE.search(recent) or compressed_size(recent) > _COMPRESSION_RATIO * len(recent):
        return False
    words = set(_WORD.findall(recent.lower()))
    earlier = text[-4 * _SPAN : -_NEWEST].lower()
    return len(words) >= _VOCABULARY and sum(word not in earlier for word in words) <= 2
