"""Strays too small to be a failure. A cache that is going bad shows them before it shows salad."""

import re
from itertools import islice
from typing import NamedTuple

from rerail.guard.detection.finding import Finding, excerpt
from rerail.guard.detection.prompt import Prompt
from rerail.guard.detection.scripts import RUNS

# Latin and Greek belong in every language's technical text, and Han in Japanese.
_FOREIGN = [script for script in RUNS if script not in ("Latin", "Greek")]
_AT_HOME_WITH = {"Han": ("Kana",), "Kana": ("Han",)}
_LONGEST_STRAY, _MOST_STRAYS, _FEWEST_OTHERS = 12, 3, 40  # letters; runs of one script; characters around them
_KEPT = 100_000  # characters of a stream
_RARE = re.compile("[\u0f00-\u0fff\u1700-\u177f\u1800-\u1c4f\ua000-\uabff]")  # scripts that no model writes
_SPOKEN_OF = re.compile(r"japan|chin[ae]|korea|russia|arab|hebrew|hindi|thai|kanji|cyrillic|unicode|language|translat")
_GLOSS = re.compile(r"""(?:[(（"'“«「*`:：=]|\b(?:called|word|character|as|is|means|or|written)) ?\Z""")


class Fragment(NamedTuple):
    kind: str
    start: int


class Stray:
    """The rule for the kind `stray`. Whether a script belongs shows only in the whole text, so it stops nothing."""

    suspect_from = None

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._text = ""

    def step(self, chunk: str) -> None:
        if len(self._text) < _KEPT:
            self._text += chunk

    def finish(self, *, truncated: bool) -> Finding | None:
        if not (fragment := first_fragment(self._text, self._prompt.text)):
            return None
        reason = f"a {fragment.kind}: {excerpt(self._text[max(0, fragment.start - 12) :])}"
        return Finding("stray", fragment.start, len(self._text), reason)


def first_fragment(text: str, prompt: str) -> Fragment | None:
    """Finds a stray in the text, unless the prompt has such a thing too."""
    if (at := text.find("\ufffd")) >= 0 and "\ufffd" not in prompt:
        return Fragment("replacement character", at)
    if (at := text.find("????")) >= 0 and "????" not in prompt:
        return Fragment("run of question marks", at)
    if text.isascii() or len(text) < _FEWEST_OTHERS:
        return None
    if 0 < len(rare := list(_RARE.finditer(text))) <= _MOST_STRAYS and not _RARE.search(prompt):
        return Fragment("letter of a rare script", rare[0].start())
    return _foreign_token(text, prompt)


def _foreign_token(text: str, prompt: str) -> Fragment | None:
    alphabet = "".join(set(text))
    present = [script for script in _FOREIGN if RUNS[script].search(alphabet)]
    runs = {script: list(islice(RUNS[script].finditer(text), _MOST_STRAYS + 1)) for script in present}
    for script, found in runs.items():
        if len(found) > _MOST_STRAYS or any(len(runs.get(s, ())) > len(found) for s in _AT_HOME_WITH.get(script, ())):
            continue
        if sum(len(run[0]) for run in found) > _LONGEST_STRAY or RUNS[script].search(prompt):
            continue
        if in_a_word := next(filter(_touches_a_word, found), None):
            return Fragment("foreign token in a word", in_a_word.start())
        if not _SPOKEN_OF.search(f"{prompt[-1000:]} {text}".lower()) and all(map(_stands_for_a_word, found)):
            return Fragment("foreign word in a sentence", found[0].start())
    return None


def _stands_for_a_word(run: re.Match[str]) -> bool:
    before, after = run.string[max(0, run.start() - 12) : run.start()], run.string[run.end() : run.end() + 2]
    return bool(re.search(r"\w,? \Z", before) and not _GLOSS.search(before) and re.match(r" \w|[,.]", after))


def _touches_a_word(run: re.Match[str]) -> bool:
    before, after = run.string[max(0, run.start() - 2) : run.start()], run.string[run.end() : run.end() + 2]
    return any(len(side) == 2 and side.isalpha() for side in (before, after)) or after[:1].isdigit()
