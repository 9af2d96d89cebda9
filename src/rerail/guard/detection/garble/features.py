"""The measurements of a window of text that the model judges. Training uses the same code."""

import re
import zlib
from collections.abc import Callable, Iterable
from itertools import compress, pairwise
from operator import and_, gt
from zlib import crc32

WINDOW = 192

Seen = Callable[[Iterable[int]], list[bool]]
"""Which of some keys the model has seen in healthy text."""

# Each kind of key starts its checksum from its own value, so one table holds them all.
WORD, COMMON_WORD, ENGLISH_WORD, PUNCTUATION = 1, 2, 3, 4


def _classes(**members: Iterable[int]) -> bytes:
    table = bytearray(b"+" * 256)
    for name, codes in members.items():
        for code in codes:
            table[code] = ord(name)
    return bytes(table)


# The first byte of a character's UTF-8 tells its script well enough, and bytes translate in a flash.
_CLASSES = _classes(
    x=[*range(32), 127],  # control characters
    s=b" \t",
    n=b"\n\r",
    a=range(ord("a"), ord("z") + 1),
    A=range(ord("A"), ord("Z") + 1),
    d=b"0123456789",
    p=b".,;:!?",
    b=b"()[]{}",
    h=b"-",
    q=b"\"'`",
    l=[0xC2],  # Latin-1 signs, which mojibake is full of
    e=range(0xC3, 0xCE),  # accented Latin and IPA
    G=[0xCE, 0xCF],
    C=range(0xD0, 0xD5),
    W=range(0xD5, 0xD8),  # Armenian, Hebrew
    R=range(0xD8, 0xE0),  # Arabic
    I=[0xE0],  # Indic, Thai
    M=[0xE1],  # Georgian, Ethiopic, Vietnamese
    y=[0xE2, *range(0xF0, 0x100)],  # symbols, emoji
    J=[0xE3],  # kana
    H=range(0xE4, 0xEA),
    K=range(0xEA, 0xEE),
    f=[0xEE, 0xEF],  # full-width punctuation, U+FFFD
)
_CONTINUATION = bytes(range(0x80, 0xC0))
_SCRIPTS = frozenset(b"GCWRIMJHK")
_COUNTED = b"a A e d s n p b h q + y H J aA sA ns na pa pA".split()
STOP_WORDS = frozenset("the a an of to and in is are that for with it as on be or".split())  # noqa: SIM905
_PAUSE = re.compile(r"[.,;:!?]\s|[。、，]")
_BROKEN = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f\ufffd]")


def _without_surrogates(text: str) -> str:
    """With a question mark for each lone surrogate, which has no UTF-8."""
    return text.encode("utf-8", "replace").decode()


def char_classes(text: str) -> bytes:
    """The class of each character: `b"Aasd"` for "Hi 5"."""
    return text.encode("utf-8", "replace").translate(_CLASSES, _CONTINUATION)


_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0eff\u102b-\u103e\u17b4-\u17d3"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]+|[{_MARKS}]+)+|\d+|\S|\n")
_LETTERS = re.compile(rf"(?:[^\W\d_]+|[{_MARKS}]+)+")
_DIGITS = re.compile(r"\d+")
_RUNS = re.compile(r"(.)\1\1+", re.DOTALL)
_ALPHABET_RUNS = re.compile(rb"([aGCWRIHK])\1*([^aGCWRIHK]*)")
_ALPHABETS = bytes.maketrans(b"AeJ", b"aaH")
_MOJIBAKE = re.compile("[ÃÂÐÑØÙâãäåæçèéìëà][\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹Œ‘’“”•–—˜™š›œ]")


def tokenize(text: str) -> list[str]:
    """Words, signs, and the single characters of Chinese and Japanese."""
    return _TOKEN.findall(_without_surrogates(text).lower())


def keys(items: Iterable[str], kind: int) -> list[int]:
    return [crc32(item.encode(), kind) for item in items]


def chain(earlier: list[int], tokens: list[str]) -> list[int]:
    """The keys of n-grams one token longer than those of `earlier`; `tokens` are their last tokens."""
    return [crc32(token.encode(), key ^ 1) for key, token in zip(earlier, tokens, strict=False)]


def punctuation_patterns(text: str) -> list[str]:
    """Overlapping pieces of the text with its words and numbers blanked, which leaves its punctuation."""
    blanked = _DIGITS.sub("0", _LETTERS.sub("a", _without_surrogates(text)))
    blanked = _RUNS.sub(r"\1\1", blanked).replace("a a", "a").replace("a a", "a")
    return [blanked[start : start + 5] for start in range(len(blanked) - 4)]


def measure(text: str, seen: Seen) -> list[float]:
    """What the text is made of, how its scripts mix, and how familiar its wording and punctuation are."""
    shape = char_classes(text)
    return [
        *map(shape.count, _COUNTED),
        *_scripts(text, shape),
        *_wording(tokenize(text), seen),
        *_punctuation(text, seen),
    ]


def is_script_salad(measured: list[float]) -> bool:
    """Three scripts or more, glued together at every turn. The trees miss this when its pieces are few."""
    glued, _, foreign, _, scripts = measured[len(_COUNTED) : len(_COUNTED) + 5]
    return scripts >= 3 and min(glued, foreign) >= 12  # no healthy window of the corpus passes 6


def _share(part: float, whole: float) -> float:
    return part / whole if whole else -1


def _wording(tokens: list[str], seen: Seen) -> list[float]:
    singles = keys(tokens, WORD)
    pairs = chain(singles, tokens[1:])
    is_word = [token[0].isalpha() for token in tokens]
    is_known = list(map(and_, is_word, seen(singles)))
    words = list(compress(tokens, is_word))
    strange = list(compress(tokens, map(gt, is_word, is_known)))
    is_familiar = seen(pairs)
    of_known_words = list(compress(is_familiar, map(and_, is_known, is_known[1:])))
    long_words = [word for word in words if len(word) > 4]
    # Tokens glued at random make long unknown words with English ones in them.
    ends = [part for word in strange if len(word) > 7 for n in (5, 6, 7) for part in (word[:n], word[-n:])]
    insides = [word[n : n + 5] for word in strange if len(word) > 20 for n in range(len(word) - 4)]
    return [
        len(words),
        max(map(len, words), default=0),
        sum(len(word) == 1 for word in words),
        _share(len(set(words)), len(words)),
        _share(len(strange), len(words)),
        _share(sum(seen(keys(words, COMMON_WORD))), len(words)),
        _share(sum(seen(keys(long_words, ENGLISH_WORD))), len(long_words)),
        sum(seen(keys(ends, ENGLISH_WORD))),
        sum(seen(keys(insides, ENGLISH_WORD))),
        len(STOP_WORDS.intersection(words)),
        of_known_words.count(False),
        _share(sum(of_known_words), len(of_known_words)),
        _share(sum(is_familiar), len(pairs)),
        _share(sum(seen(chain(pairs, tokens[2:]))), len(pairs)),
        _share(len(set(pairs)), len(pairs)),
    ]


def _punctuation(text: str, seen: Seen) -> list[float]:
    pieces = set(punctuation_patterns(text))
    odd = seen(keys(pieces, PUNCTUATION)).count(False)
    raw = text.encode("utf-8", "replace")
    return [
        odd,
        _share(odd, len(pieces)),
        sum(abs(text.count(opener) - text.count(closer)) for opener, closer in ("()", "[]", "{}")),
        *(len(pattern.findall(text)) for pattern in (_PAUSE, _BROKEN, _MOJIBAKE)),
        len(raw) - len(text),
        len(zlib.compress(raw, 1, -9)) / len(raw),
    ]


def _scripts(text: str, shape: bytes) -> list[float]:
    glued = spaced = foreign = 0
    runs = () if text.isascii() else _ALPHABET_RUNS.findall(shape.translate(_ALPHABETS))
    for (one, gap), (other, _) in pairwise(runs):
        if one != other and gap in (b"", b"s"):
            spaced += bool(gap)
            glued += not gap
            foreign += b"a" not in (one, other)
    blocks = {ord(char) >> 7 for char in set(text) if "\u0370" <= char < "\u1e00"}
    return [glued, spaced, foreign, len(blocks), len(_SCRIPTS.intersection(shape))]
