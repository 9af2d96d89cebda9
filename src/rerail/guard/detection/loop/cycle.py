"""Exact cycles, from one character to several thousand.

The more often healthy text repeats a unit, the more characters of repetition it takes to make a loop:

    A sentence or passage                       192, and three more copies (just over two, if it is long)
    A word, a sign, newlines                    256
    Spaces                                      512
    Code, a table's rule, one digit             640
    Rows of a drawing                           100 rows
    Numbers, table cells, empty HTML tags       128 copies, and at least 1,024 (3,072 for zeros and ones)
    A recurring decimal, base64, a stack trace  2,048, 4,096 and 8,192
"""

import re

from rerail.guard.detection.escapes import unescape
from rerail.guard.detection.finding import excerpt
from rerail.guard.detection.loop.suspicion import DATA, MIN_REPETITION, PASSAGE, PATTERN, EndFactors, Suspicion
from rerail.guard.detection.loop.wording import NUMBER, PADDING, STACK_FRAME, count_words, is_prose
from rerail.guard.detection.prompt import SONG, Prompt

_RULE = re.compile(r"[-=_.*#~+|:/ \t·•…\u2013\u2014\u2500-\u259f\u2800]+")
_ENCODED = re.compile(r"(?=.{0,19}\d)[A-Za-z0-9+/]{20}\Z|base64,[A-Za-z0-9+/]*\Z")


class Cycle:
    """The text ends in one unit, repeated exactly."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._period = 0
        self._run = 0  # how many of the last characters equal those one period earlier
        self._suspicion: Suspicion | None = None

    def step(self, text: str, chunk: str, end: int) -> Suspicion | None:
        if self._period and text.endswith(chunk, 0, -self._period):
            self._run += len(chunk)
        else:
            self._find(text)
        if self._run < MIN_REPETITION or self._run < self._period:
            return None
        self._suspicion = self._suspicion or self._judge(text, end)
        return self._suspicion._replace(evidence=self._run)

    def _find(self, text: str) -> None:
        self._period = self._run = 0
        self._suspicion = None
        # The nearest match may be a repeat within the unit, so look on for a longer one.
        for _ in range(4):
            probe = text[-max(48, self._run + 1) :]
            if (found := text.rfind(probe, 0, -1)) < 0:
                return
            self._period = len(text) - len(probe) - found
            self._run = _matching_tail(text, self._period)
            if self._run >= MIN_REPETITION:
                return

    def _judge(self, text: str, end: int) -> Suspicion:
        unit = text[-self._period :]
        shortest = (unit * 2).find(unit, 1)
        self._period, self._run = shortest, self._run + self._period - shortest
        first = max(0, len(text) - self._run - self._period)
        shift = 1 if text.endswith("\\") else 0  # do not cut an escape in two
        unit = unescape(text[-self._period - shift : len(text) - shift])
        needed, end_factors = _threshold_for(unit, text[max(0, first - 40) : first])
        if self._prompt.asks_for(SONG):  # a chorus may come three or four times in a row
            needed = max(needed, 512, 4 * self._period)
        reason = f"{excerpt(unescape(text[first : first + shortest]))} repeats"
        return Suspicion(end - self._run, 0, needed, reason, end_factors, unit=shortest)


def _matching_tail(text: str, shift: int) -> int:
    """How many of the last characters equal those `shift` earlier."""
    size = len(text)
    low, high = 0, size - shift
    while low < high:
        middle = min((low + high + 1) // 2, 2 * low + 128)
        if text.endswith(text[size - middle : size - low], 0, size - shift - low):
            low = middle
        else:
            high = middle - 1
    return low


def _threshold_for(unit: str, before: str) -> tuple[int, EndFactors]:
    """How long a cycle must run past its first copy, and how much less if the reply stops there."""
    size = len(unit)
    if unit.isspace():
        return (256 if "\n" in unit else 512), PATTERN  # padding in tables ran to 260 spaces
    if unit.isascii() and unit.isalnum() and _ENCODED.search(before):
        return 4096, DATA  # zeros in base64
    if STACK_FRAME.search(unit * 2):
        return max(8192, 8 * size), DATA  # the trace of a stack overflow

    # A unit starts anywhere, even inside a tag or a word, so take the middle one of three.
    bare = PADDING.sub(lambda padding: " " * len(padding[0]), unit * 3)[size : 2 * size + 1]
    has_padding = not bare.startswith(unit)
    words, numbers = count_words(bare), set(NUMBER.findall(unit))
    if words > (2 if has_padding else 0) or (numbers and "=" in bare):
        floor, end_factors = 640, PATTERN
        if sum(map(str.isalpha, unit)) > size / 3 and is_prose(unit * 2, 2 * words):
            floor, end_factors = (192 if words > 2 else 256), PASSAGE
        # No healthy reply had three more copies of a sentence, or much over two of a long passage.
        return max(floor, min(3 * size, 2 * size + 300)), end_factors

    if unit.isdigit() and size > 1:
        return max(2048, 8 * size), DATA  # a recurring decimal
    if unit.isdigit() or _RULE.fullmatch(unit):
        return max(640, 8 * size), PATTERN
    if numbers or has_padding or re.search(r"\w,", unit * 2):
        # Boards of 50 by 50 zeros ran to 5,400 characters; this lets 128 equal rows pass.
        floor = 1024 if numbers - {"0", "00", "1", "255"} else 3072
        return min(max(floor, 128 * size), 24_000), DATA
    if "\n" in unit or "]" in unit:
        return min(max(512, 100 * size), 16_000), DATA if size > 4 else PATTERN  # the rows of a drawing
    return max(256, 16 * size), PATTERN
