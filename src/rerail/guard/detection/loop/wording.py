"""The measures of wording that the loop rules share."""

import re
import zlib

WORD = re.compile(r"[^\W\d_]{2,}")
NUMBER = re.compile(r"\d+")
CODE = re.compile(r'[{}=\\|_]|\w\(|;\n|": |",')
STACK_FRAME = re.compile(r'\sat [\w<$./]+ ?\(.{0,300}:\d|File ".{0,300}", line \d')  # of a stack trace
PADDING = re.compile(  # what healthy tables and pages are padded with
    r"</?(?:div|span|t[dhr]|br|hr|li|[abip]|img|input|button|option|col|rect|circle)\b[^<>]{0,80}>|&\w+;"
    r"|\b0x\w+|\\x\w\w|\b(?:true|false|null|nil|none|nan|inf|n/a|nop|tbd|yes|no)\b(?=\W{0,2}[,|;\]\n])",
    re.IGNORECASE,
)
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"  # Thai to Chinese
_UNSPACED = re.compile(f"[{UNSPACED}]")


def count_words(text: str) -> int:
    words = [word for word in WORD.findall(text) if word.strip(word[0])]  # "ooo" is drawing
    return len(words) + len(_UNSPACED.findall(text)) // 2


def compressed_size(text: str) -> int:
    return len(zlib.compress(text.encode("utf-8", "replace"), 6, -11))


def is_prose(text: str, words: int) -> bool:
    return 8 * len(CODE.findall(text)) < words
