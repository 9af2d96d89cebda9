"""Whether a reply gives the expected answer."""

import re
from collections.abc import Iterable
from decimal import Decimal

_THOUGHT = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_ANNOUNCED = re.compile(r"\banswer(?:[* ]*:| is\b)|\\boxed\{|^#### (?=[-\d])", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"(?<![\dA-Za-z.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_OPTION = re.compile(r"\b(?!A [a-z]+\b(?<!A is))[A-H]\b")  # but not the article


def is_right(reply: str, expected: Iterable[str]) -> bool:
    """Whether the reply settles on an expected number or option's letter, or has expected words in its answer."""
    answer, announced = _final_answer(_THOUGHT.sub("", reply))
    return any(_agrees(answer, _final_answer(wanted)[0].strip(" .$()*}") or wanted, announced) for wanted in expected)


def _final_answer(text: str) -> tuple[str, bool]:
    parts = _ANNOUNCED.split(text.replace("−", "-"))
    return parts[-1], len(parts) > 1


def _agrees(answer: str, wanted: str, announced: bool) -> bool:
    for kind, value in ((_NUMBER, _number), (_OPTION, str)):
        if kind.fullmatch(wanted):
            named = kind.findall(answer)
            return bool(named) and value(named[0 if announced else -1]) == value(wanted)
    words = r"\s+".join(map(re.escape, wanted.split()))
    return re.search(rf"(?<![A-Za-z\d]){words}(?![A-Za-z\d])", answer, re.IGNORECASE) is not None


def _number(text: str) -> Decimal:
    return Decimal(text.replace(",", ""))
