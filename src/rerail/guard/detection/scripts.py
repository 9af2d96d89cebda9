"""Writing systems, as the ranges of their letters."""

import re

_LETTERS = {
    "Latin": "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u1e00-\u1eff",
    "Han": "\u3400-\u4dbf\u4e00-\u9fff",
    "Kana": "\u3041-\u3096\u30a1-\u30fa",
    "Hangul": "\uac00-\ud7a3",
    "Cyrillic": "\u0400-\u052f",
    "Greek": "\u0386-\u03ff",
    "Arabic": "\u0620-\u065f\u066e-\u06d3",
    "Hebrew": "\u05d0-\u05ea",
    "Indic": "\u0900-\u0dff",
    "Thai": "\u0e01-\u0e4e",
}
RUNS = {script: re.compile(f"[{letters}]+") for script, letters in _LETTERS.items()}
