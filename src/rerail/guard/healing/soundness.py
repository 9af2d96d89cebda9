"""The stricter standard for a retry of prose. Under a penalty, a model that has looped fails in milder ways."""

import re
from itertools import pairwise

from rerail.guard.detection import Finding

_WORD = re.compile(r"[^\W\d_]+")
_RUN_ON = re.compile(r"(?:[^\W\d_][\w'’-]*+ ){60}")
_CONTEXT = 6000  # characters
_WORDS = 50  # that are judged together
_MOST_OLD_PAIRS = 0.7
_MOST_FRAGMENTS = 0.6
_STRETCH, _LEAST_WORDS = 400, 6  # so many characters of prose have more words, in any script
_LEAST_CIRCLING, _NEW_PAIR = 10, 2  # in old pairs of words


def unsoundness(text: str, start: int) -> Finding | None:
    """Judges the end of a text, of which the retry has written all from `start` on."""
    if (onset := len(text) - _STRETCH) >= start and len(_WORD.findall(text, onset)) < _LEAST_WORDS:
        return Finding("garble", onset, len(text), "the retry has no words")
    offset = max(0, len(text) - _CONTEXT)
    words = list(_WORD.finditer(text, offset))
    if len(words) < _WORDS or (onset := words[-_WORDS].start()) < start:
        return None
    spelt = [word[0].lower() for word in words]
    pairs = list(pairwise(spelt))
    new_pairs = set(pairs[-_WORDS:]) - set(pairs[:-_WORDS])
    if len(new_pairs) < (1 - _MOST_OLD_PAIRS) * _WORDS:
        return Finding("loop", onset, len(text), "the retry still circles")
    fragments = sum(len(word) < 3 and word.isascii() for word in spelt[-_WORDS:])
    if fragments > _MOST_FRAGMENTS * _WORDS or _RUN_ON.search(text, max(start, len(text) - 800)):
        return Finding("garble", onset, len(text), "the retry dissolves")
    return None


def start_of_circling(text: str, onset: int) -> int:
    """A loop in prose often grows out of looser repetition. Returns where that began, or else the loop's onset."""
    words = list(_WORD.finditer(text, max(0, onset - _CONTEXT), onset))
    pairs = list(pairwise(word[0].lower() for word in words))
    first_seen = {pair: place for place, pair in reversed(list(enumerate(pairs)))}
    score, best = 0, _LEAST_CIRCLING
    for place in reversed(range(len(pairs))):  # the stretch before the onset in which old pairs outweigh new ones most
        score += 1 if first_seen[pairs[place]] < place else -_NEW_PAIR
        if score > best:
            best, onset = score, words[place].start()
    return onset
