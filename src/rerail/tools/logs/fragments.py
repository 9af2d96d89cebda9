"""Strays too small to be a failure. A cache that is going bad shows them before it shows salad."""

import re
from itertools import islice
from typing import NamedTuple

from rerail.tools.logs.scripts import RUNS

# Latin and Greek belong in every language's technical text, and Han in Japanese and Korean.
_FOREIGN = [script for script in RUNS if script not in ("Latin", "Greek")]
_AT_HOME_WITH = {"Han": ("Kana", "Hangul"), "Kana": ("Han",)}
_LONGEST_STRAY, _MOST_STRAYS, _FEWEST_OTHERS = 12, 3, 40  # letters; runs of one script; characters around them


class Fragment(NamedTuple):
    kind: str
    start: int


def first_fragment(text: str, prompt: str) -> Fragment | None:
    """Finds a stray in the text, unless the prompt has such a thing too."""
    if (at := text.find("\ufffd")) >= 0 and "\ufffd" not in prompt:
        return Fragment("replacement character", at)
    if (at := text.find("????")) >= 0 and "????" not in prompt:
        return Fragment("run of question marks", at)
    return None if text.isascii() or len(text) < _FEWEST_OTHERS else _foreign_token(text, prompt)


def _foreign_token(text: str, prompt: str) -> Fragment | None:
    alphabet = "".join(set(text))
    present = [script for script in _FOREIGN if RUNS[script].search(alphabet)]
    runs = {script: list(islice(RUNS[script].finditer(text), _MOST_STRAYS + 1)) for script in present}
    for script, found in runs.items():
        if len(found) > _MOST_STRAYS or any(len(runs.get(s, ())) > len(found) for s in _AT_HOME_WITH.get(script, ())):
            continue
        in_a_word = next((run for run in found if _touches_a_letter(run)), None)
        if in_a_word and sum(len(run[0]) for run in found) <= _LONGEST_STRAY and not RUNS[script].search(prompt):
            return Fragment("foreign token in a word", in_a_word.start())
    return None


def _touches_a_letter(run: re.Match[str]) -> bool:
    before, after = run.string[max(0, run.start() - 2) : run.start()], run.string[run.end() : run.end() + 2]
    return any(len(side) == 2 and side.isalpha() for side in (before, after))
