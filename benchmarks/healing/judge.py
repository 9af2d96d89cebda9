"""Says whether a reply is sound. It shares no code with rerail, and goes by compression and word counts."""

import re
import zlib
from collections import Counter

NEW_WORDS = 10
_WINDOW = 600  # characters


def words(text):
    return re.findall(r"[^\W\d_]+", text.lower())


def circles(text):
    """Whether some stretch of the text adds almost nothing to what came before it."""
    data = text.encode()
    for end in range(len(data), _WINDOW + 100, -_WINDOW // 4):
        added = len(zlib.compress(data[:end], 9)) - len(zlib.compress(data[: end - _WINDOW], 9))
        if added < 0.14 * _WINDOW:
            return True
    last = words(text)[-80:]
    return len(last) == 80 and len(set(last)) < 24


def dissolves(text):
    """Whether the text ends in fragments, a stutter, or a long run of words with no punctuation."""
    last = words(text)[-40:]
    if len(last) < 20:
        return False
    fragments = sum(len(word) < 3 for word in last) > 0.6 * len(last)
    stutter = Counter(word[:3] for word in last).most_common(1)[0][1] > 0.4 * len(last)
    run_on = max(len(part.split()) for part in re.split(r"[.,;:!?\n—]", text[-1500:])) > 70
    return fragments or stutter or run_on


def fault(text, ending, kept):
    """Names what is wrong with a reply, or returns None. `kept` is the part of it that came from the failed attempt."""
    if ending != "stop":
        return "no ending"
    if circles(text):
        return "circles"
    if dissolves(text):
        return "dissolves"
    return "nothing new" if len(words(text[len(kept) :])) < NEW_WORDS else None
