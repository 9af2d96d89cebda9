"""What a loop rule reports, and the measures of wording that the rules share."""

import re
import zlib
from typing import NamedTuple

MIN_REPETITION = 144
"""Characters of repetition that raise a suspicion. With one stride, they fit in what the guard holds back."""

WORD = re.compile(r"[^\W\d_]{2,}")
NUMBER = re.compile(r"\d+")
CODE = re.compile(r'[{}=\\|_]|\w\(|;\n|": |",')
STACK_FRAME = re.compile(r'\sat [\w<$./]+ ?\(.*:\d|File ".*", line \d')  # of a stack trace
PADDING = re.compile(  # what healthy tables and pages are padded with
    r"</?(?:div|span|t[dhr]|br|hr|li|[abip]|img|input|button|option|col|rect|circle)\b[^<>]{0,80}>|&\w+;"
    r"|\b0x\w+|\\x\w\w|\b(?:true|false|null|nil|none|nan|inf|n/a|nop|tbd|yes|no)\b(?=\W{0,2}[,|;\]\n])",
    re.IGNORECASE,
)
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"  # Thai to Chinese
_UNSPACED = re.compile(f"[{UNSPACED}]")


class EndFactors(NamedTuple):
    """How much of the usual evidence is enough when the reply stops while it is suspect."""

    ended: float
    unfinished: float  # in mid-sentence
    cut_off: float  # by a token limit


DATA = EndFactors(1, 1, 1)  # a healthy table or grid can look like this, so nothing but its length confirms it
PATTERN = EndFactors(1, 0.7, 0.6)
PASSAGE = EndFactors(0.7, 0.7, 0.6)  # three whole copies still pass
SENTENCES = EndFactors(0.7, 0.45, 0.45)  # their evidence starts only with a third copy


class Suspicion(NamedTuple):
    onset: int
    evidence: float
    needed: float
    reason: str
    end_factors: EndFactors = PATTERN


def count_words(text: str) -> int:
    words = [word for word in WORD.findall(text) if word.strip(word[0])]  # "ooo" is drawing
    return len(words) + len(_UNSPACED.findall(text)) // 2


def compressed_size(text: str) -> int:
    return len(zlib.compress(text.encode("utf-8", "replace"), 6, -11))


def is_prose(text: str, words: int) -> bool:
    return 8 * len(CODE.findall(text)) < words
