"""The measurements of a window of text that the model judges. Training uses the same code."""

import re
import zlib
from collections.abc import Callable, Iterable
from itertools import pairwise
from zlib import crc32

WINDOW = 192

Count = Callable[[Iterable[int]], int]
"""How many of some keys the model has seen in healthy text."""

# Each kind of key starts its checksum from its own value, so one table holds them all.
WORD, COMMON_WORD, ENGLISH_WORD, SKELETON = 1, 2, 3, 4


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
_GLUE = frozenset(b"the a an of to and in is are that for with it as on be or".split())


def encode(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def glance(text: str) -> list[float]:
    """What a few microseconds can tell. Nearly all healthy text needs no more."""
    raw = encode(text)
    shape = raw.translate(_CLASSES, _CONTINUATION)
    count, words = shape.count, raw.split()
    return [
        len(_SCRIPTS.intersection(shape)) if len(raw) > len(text) else 0,
        len(raw) - len(text),
        len(words),
        len(set(words)) / (len(words) or 1),
        len(_GLUE.intersection(words)),
        count(b"ps") + count(b"pn") + text.count("。") + text.count("、") + text.count("，"),
        count(b"x") + text.count("\ufffd"),
        count(b"aA"),
        count(b"a"),
        count(b"n"),
        count(b"d"),
        count(b"h"),
        count(b"+"),
        count(b"b"),
        count(b"p"),
        count(b"H"),
        count(b"ns") + count(b"na"),
        count(b"pa") + count(b"pA"),
    ]


_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0eff\u102b-\u103e\u17b4-\u17d3"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]+|[{_MARKS}]+)+|\d+|\S|\n")
_LETTERS = re.compile(rf"(?:[^\W\d_]+|[{_MARKS}]+)+")
_DIGITS = re.compile(r"\d+")
_RUNS = re.compile(r"(.)\1\1+", re.DOTALL)
_ALPHABET_RUNS = re.compile(rb"([aAe]+|G+|C+|W+|R+|I+|[JH]+|K+)(s?)")
_MOJIBAKE = re.compile("[ÃÂÐÑØÙâãäåæçèéìëà][\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹Œ‘’“”•–—˜™š›œ]")


def tokenize(text: str) -> list[str]:
    """Words, signs, and the single characters of Chinese and Japanese."""
    return _TOKEN.findall(text.lower())


def keys(items: Iterable[str], kind: int) -> list[int]:
    return [crc32(encode(item), kind) for item in items]


def chain(earlier: list[int], tokens: list[str]) -> list[int]:
    """The keys of n-grams one token longer than those of `earlier`; `tokens` are their last tokens."""
    return [crc32(encode(token), key ^ 1) for key, token in zip(earlier, tokens, strict=False)]


def skeleton(text: str) -> list[str]:
    """Overlapping pieces of the text with its words and numbers blanked, which leaves its punctuation."""
    bones = _RUNS.sub(r"\1\1", _DIGITS.sub("0", _LETTERS.sub("a", text))).replace("a a", "a").replace("a a", "a")
    return [bones[start : start + 5] for start in range(0, len(bones) - 4)]


def study(text: str, seen: Count) -> list[float]:
    """How familiar the words, their order and the punctuation are, and how the scripts mix."""
    return [*_wording(tokenize(text), seen), *_punctuation(text, seen), *_scripts(text)]


def _share(part: float, whole: float) -> float:
    return part / whole if whole else -1


def _wording(tokens: list[str], seen: Count) -> list[float]:
    singles = keys(tokens, WORD)
    pairs = chain(singles, tokens[1:])
    is_word = [token[0].isalpha() for token in tokens]
    is_known = [word and seen((key,)) for word, key in zip(is_word, singles, strict=True)]
    words = [token for token, word in zip(tokens, is_word, strict=True) if word]
    strange = [token for token, word, known in zip(tokens, is_word, is_known, strict=True) if word > known]
    known_pairs = [key for key, both in zip(pairs, pairwise(is_known), strict=True) if all(both)]
    familiar = seen(known_pairs)
    long_words = [word for word in words if len(word) > 4]
    # Tokens glued at random make long unknown words that start or end in an English one.
    ends = [part for word in strange if len(word) > 7 for n in (5, 6, 7) for part in (word[:n], word[-n:])]
    return [
        len(words),
        max(map(len, words), default=0),
        sum(len(word) == 1 for word in words),
        _share(len(set(words)), len(words)),
        _share(len(strange), len(words)),
        _share(seen(keys(words, COMMON_WORD)), len(words)),
        _share(seen(keys(long_words, ENGLISH_WORD)), len(long_words)),
        seen(keys(ends, ENGLISH_WORD)),
        len(known_pairs) - familiar,
        _share(familiar, len(known_pairs)),
        _share(seen(pairs), len(pairs)),
        _share(seen(chain(pairs, tokens[2:])), len(pairs)),
        _share(len(set(pairs)), len(pairs)),
    ]


def _punctuation(text: str, seen: Count) -> list[float]:
    pieces = set(skeleton(text))
    odd = len(pieces) - seen(keys(pieces, SKELETON))
    raw = encode(text)
    return [
        odd,
        _share(odd, len(pieces)),
        sum(abs(text.count(opener) - text.count(closer)) for opener, closer in ("()", "[]", "{}")),
        len(_MOJIBAKE.findall(text)),
        len(zlib.compress(raw, 1, -9)) / len(raw),
    ]


def _scripts(text: str) -> list[float]:
    shape = encode(text).translate(_CLASSES, _CONTINUATION)
    glued = spaced = foreign = 0
    for before, after in pairwise(_ALPHABET_RUNS.finditer(shape)):
        one, other = (run[1][:1].translate(_ALPHABETS) for run in (before, after))
        if one != other and before.end() == after.start():
            spaced += bool(before[2])
            glued += not before[2]
            foreign += b"a" not in (one, other)
    blocks = {ord(char) >> 7 for char in set(text) if "\u0370" <= char < "\u1e00"}
    return [glued, spaced, foreign, len(blocks), *map(shape.count, (b"A", b"e", b"y", b"q", b"s", b"J", b"sA"))]


_ALPHABETS = bytes.maketrans(b"AeJ", b"aaH")
