"""Signs that text was damaged on its way out of the model: its words may be right, but it is not written like this.

Each function returns where in a window its sign starts, or None. It opens with a test that costs next to nothing.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from string import punctuation

from rerail.guard.detection.garble.features import STOP_WORDS, WINDOW, WORD, char_classes, keys
from rerail.guard.detection.garble.model import load
from rerail.guard.detection.scripts import RUNS

_DOUBLED = re.compile(r"(\.? [^\W\d_][\w ,.'’]{0,46}?[\w,.]|[^\W\d_]{2,10}? ?)\1+")
_TWO_LETTERS = re.compile(r"([^\W\d_])(?!\1)[^\W\d_]")
_UNSPACED = re.compile(r"(?:[A-Za-zÀ-ɏЀ-ӿ]++[\d,.!?:;'’()\n-]{0,4}+){2,}+")
_SENTENCE_SIGN = re.compile(r",\w|[.!?][A-ZА-Я]|[Tt]he\w+[.!?](?!\w)")  # which domains and compound words lack
_LONG_WORD = b"a" * 18
_ALPHABETS = bytes.maketrans(b"AeC", b"aaa")
_VOWEL = re.compile("[aeiouyà-æè-ïò-öø-ýąęаеёиіоуыэюя]")
_LOOSE_STOP = re.compile(r"(?<=[^\W\d]) {1,2}[,.，。、](?=\s|\Z)")
_TIGHT_STOP = re.compile(r"[^\W\d][,.，。、]")
_WIDE_GAP = re.compile(r"(?<=\w)  (?=\w)|(?<=[\u3040-\u9fff]) (?=[\u3040-\u9fff])")
_MOJIBAKE = re.compile("[ÃÅÄÐÑ][\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹Œ‘’“”•–—˜™š›œžŸ](?=\\w)|â€[™œ“”˜\x9d]")
_BRACKET = re.compile(r"[\[\]{}]")
_LATIN_WORD = re.compile(r"[a-zA-Z]+")
_SIGNS_IN_A_ROW = re.compile(r"[-+*/%&,.] [*/%&,.]")
_ENDLESS_NAME = re.compile(r"(?<![a-z])(?:[a-z][a-z\d]{0,15}_){26,}")
_GLUED_SCRIPTS = re.compile(r"[a-z][\u0400-\u0e7f\u4e00-\ud7a3]|[\u0400-\u0e7f][a-z\u4e00-\ud7a3]")
_SHORT_SCORE = 3  # no healthy reply of that length scored over 1.9
_BLANK_LINES = re.compile(r"\n{4,}")
_SCRAPS = re.compile(r"(?:[a-z\d]{1,4}[-:.]{1,2}){32}[a-z\d]*\Z")


def doubled_tokens(window: str) -> int | None:
    tail = window[-128:]
    words = tail.split()
    if len(words) < 8:  # a script without spaces
        words = list(tail[-40:])
    if len(set(words)) > 0.75 * len(words) or sum(len(match[0]) for match in _doubles(tail)) < len(tail) / 4:
        return None
    doubled = _doubles(window)
    for number, first in enumerate(doubled):
        pieces = len({match[1].strip().lower() for match in doubled[number:]})
        span = max(doubled[-1].end(), len(window) - 48) - first.start()  # the window may end inside a pair
        share = sum(len(match[0]) for match in doubled[number:]) / span
        if len(set("".join(match[1] for match in doubled[number:]))) < 12:  # a sequence in a small alphabet
            return None
        if (pieces > 6 and share > 0.5) or (pieces > 2 and share > 0.9 and span > 128):
            return first.start()
    return None


def _doubles(text: str) -> list[re.Match[str]]:
    """The pieces of text that come twice in a row, except a word or two with a pause, which is a figure of speech."""
    doubles = (match for match in _DOUBLED.finditer(text) if _TWO_LETTERS.search(match[1]))
    return [match for match in doubles if match[1][-1] not in ",." or match[1].count(" ") > 2]


def dropped_spaces(window: str) -> int | None:
    if " " in window[-44:] or _LONG_WORD not in char_classes(window).translate(_ALPHABETS):
        return None
    for match in _UNSPACED.finditer(window):
        run = match[0]
        words = re.findall(r"[^\W\d]+", run)
        letters = "".join(words)
        is_prose = (
            len(run) >= (64 if " " in window else 44) and len(letters) > 13 * len(words) and _SENTENCE_SIGN.search(run)
        )
        # Ciphers and sequences have few vowels or few letters, and identifiers have many capitals.
        if is_prose and len(set(letters)) > 14 and len(_VOWEL.findall(letters)) > 0.3 * len(letters):
            return match.start() if sum(map(str.isupper, letters)) < 0.1 * len(letters) else None
    return None


def inserted_spaces(window: str) -> int | None:
    if " ," not in window and " ." not in window and " ，" not in window and " 。" not in window:
        return None
    stops = [match.start() for match in _LOOSE_STOP.finditer(window)]
    if len(stops) < 2 or _TIGHT_STOP.search(window, stops[0]):
        return None
    start = max((match.end() for match in _TIGHT_STOP.finditer(window)), default=0)
    pairs = [pair for pair in pairwise(window[start:].lower().split()) if "".join(pair).isalpha()]
    joined = [one + other for one, other in pairs if len(one + other) > 5 and one.isascii()]
    split_words = sum(load().seen(keys(joined, WORD)))
    is_damaged = split_words >= 5 or len(_WIDE_GAP.findall(window, start)) >= max(8, len(pairs) / 3)
    return start if is_damaged else None


def misread_bytes(window: str) -> int | None:
    if window.isascii() or not any(map(window.__contains__, "ÃÅÐ€")):
        return None
    found = list(_MOJIBAKE.finditer(window))
    return found[0].start() if len(found) > 3 and window.count("`") + window.count("|") < 2 else None


def shuffled_signs(window: str) -> int | None:
    """Digits, signs and the commonest words, in no order. Data and formulas close their brackets."""
    shape = char_classes(window)
    if shape.count(b"d") < len(window) / 32 or b"aaaaaaa" in shape[-128:] or "\\" in window:
        return None
    if shape.count(b"aaaaa") + shape.count(b"A") > len(window) / 24:
        return None
    if len(strays := _stray_brackets(window)) > 4 and shape.count(b"d") > len(window) / 8:
        return None if window.count(";") > 4 else strays[0]  # ]0;1[ is an interval in French
    words, pieces = _LATIN_WORD.findall(window), window.split()
    fillers = [word for word in words if word in STOP_WORDS]
    if len(fillers) > max(20, 0.85 * len(words)) and 5 < len(set(fillers)) < len(fillers) / 2:
        return 0
    signs = [piece for piece in pieces if len(piece) == 1 and piece in punctuation]
    is_spaced = len(pieces) > 0.42 * len(window) and len(signs) > len(pieces) / 3 and len(set(signs)) > 7
    return (
        0 if is_spaced and window.count("(") != window.count(")") and len(_SIGNS_IN_A_ROW.findall(window)) > 8 else None
    )


def _stray_brackets(window: str) -> list[int]:
    """Where a bracket closes nothing. Those that end what began before the window do not count."""
    opened, strays = [], []
    for match in _BRACKET.finditer(window):
        if match[0] in "[{":
            opened.append(match[0])
        elif opened and opened[-1] + match[0] in ("[]", "{}"):
            opened.pop()
        elif opened or re.match(r" ?\w", window[match.end() : match.end() + 2]):
            strays.append(match.start())
    return strays


def endless_name(window: str) -> int | None:
    match = None if window.count("_", -160) < 20 else _ENDLESS_NAME.search(window)
    return match.start() if match and len(set(match[0].split("_"))) > 16 else None


def glued_scripts(window: str) -> int | None:
    """Salad in a reply that is shorter than the model's window."""
    if len(window) >= WINDOW or window.isascii() or not _GLUED_SCRIPTS.search(window):
        return None
    scripts = [name for name in ("Han", "Hangul", "Cyrillic", "Arabic", "Indic", "Thai") if RUNS[name].search(window)]
    has_glosses = window.count("(") == window.count(")") > 1  # or faces made of letters
    return 0 if len(scripts) > 1 and not has_glosses and load().score(window) > _SHORT_SCORE else None


def ragged_blank_lines(window: str) -> int | None:
    """Scraps of text between heaps of blank lines, which is how a coarse cache fails."""
    if "\n\n\n\n" not in window or len(window) < WINDOW:
        return None
    heaps = list(_BLANK_LINES.finditer(window))
    sizes = {len(heap[0]) for heap in heaps}
    return heaps[0].start() if len(heaps) > 2 and len(sizes) > 1 and max(sizes) > 7 else None


def endless_scraps(window: str) -> int | None:
    """A chain of uneven scraps with no space in it. Only a token limit ends one."""
    match = None if " " in window[-64:] else _SCRAPS.search(window)
    return match.start() if match and len(set(re.findall(r"\w+", match[0]))) < 16 else None


Sign = Callable[[str], int | None]
SIGNS: dict[Sign, str] = {
    doubled_tokens: "tokens come twice",
    dropped_spaces: "the spaces are missing",
    inserted_spaces: "spaces split the words",
    misread_bytes: "UTF-8 was read as another encoding",
    shuffled_signs: "digits and signs in no order",
    endless_name: "a name does not end",
    glued_scripts: "scraps of several scripts",
    ragged_blank_lines: "scraps between blank lines",
}
SIGNS_AT_LIMIT = SIGNS | {endless_scraps: "a chain of scraps runs to the token limit"}
