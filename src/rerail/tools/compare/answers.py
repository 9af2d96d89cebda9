"""Decides whether a reply gives the expected answer.

A reply's answer is what follows its last "Answer:" or "answer is", or stands in its last \\boxed{}. Otherwise it is the
whole reply. It is right under these rules, by what is expected:

- A number or an option's letter must come first in an announced answer, or else last in the reply. Asides such as
  ", after 6 years" do not count.
- A formula or a fraction, or a number where the answer has a formula, must have the same value by Math-Verify.
- Yes, no, true or false must be the first of those words to begin the answer or to end a clause.
- Other text must stand in the answer, in any letter case, and not after "not".
"""

import logging
import os
import re
import threading
from collections.abc import Iterable
from decimal import Decimal
from itertools import accumulate
from typing import NamedTuple

_THOUGHT = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_ANNOUNCED = re.compile(r"(\banswer(?:[* ]*:| is\b)|\\boxed\{|^#### (?=[-\d]))", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"(?<![\dA-Za-z.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_FORMULA = re.compile(r"\\[a-zA-Z]{2}|\d ?/ ?\d|[\w)]\^|\d[a-z] ?[-+=]|\b[a-z] ?[+=] ?-?\d")
_OPTION = re.compile(r"\b(?!A [a-z]+\b(?<!A is))[A-H]\b")  # but not the article
_YES_OR_NO = re.compile(r"^\W*(yes|no|true|false)\b|\b(yes|no|true|false)(?= *(?:[^\w -]|$))", re.IGNORECASE)
_ASIDE = re.compile(r", (?:each|after|before|since|because|as|with|not)\b(?:[^,.\n]|[,.]\d)*|(?<=\w) \([^()]*\)")
_DENIAL = r"(?<!\bnot )(?<!n't )(?<!\bnever )"
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_NUMBER_WORD = re.compile(rf"(?<!-)\b(?:{'|'.join(_SMALL_NUMBERS)})\b(?! hundred| thousand| million)")
_SECONDS = 5  # for one formula


class _Answer(NamedTuple):
    text: str
    announced: bool = False
    boxed: bool = False


def is_right(reply: str, expected: Iterable[str]) -> bool:
    """Whether the reply settles on one of the expected answers."""
    answer = _final_answer(_THOUGHT.sub("", reply))
    return any(_agrees(answer, _final_answer(wanted).text.strip(" .$*") or wanted) for wanted in expected)


def _final_answer(text: str) -> _Answer:
    *before, last = _ANNOUNCED.split(text.replace("−", "-"))
    if not before or before[-1] != "\\boxed{":
        return _Answer(last, announced=bool(before))
    depths = accumulate((char == "{") - (char == "}") for char in last)
    end = next((at for at, depth in enumerate(depths) if depth < 0), len(last))
    return _Answer(last[:end], announced=True, boxed=True)


def _agrees(answer: _Answer, wanted: str) -> bool:
    text, place = answer.text, 0 if answer.announced else -1
    if _OPTION.fullmatch(letter := wanted.strip("()")):
        options = _OPTION.findall(text)
        return bool(options) and options[place] == letter
    if _YES_OR_NO.fullmatch(wanted):
        said = _YES_OR_NO.search(text)
        return said is not None and (said[1] or said[2]).lower() == wanted.lower()
    if _NUMBER.fullmatch(wanted) and not _FORMULA.search(text):
        numbers = _numbers_in(_ASIDE.sub("", text)) or _numbers_in(text)
        return bool(numbers) and numbers[place] == _numbers_in(wanted)[0]
    if _NUMBER.fullmatch(wanted) or _FORMULA.search(wanted):
        return _has_the_value(answer, wanted)
    words = r"\s+".join(map(re.escape, wanted.split()))
    return re.search(rf"(?<![A-Za-z\d]){_DENIAL}{words}(?![A-Za-z\d])", text, re.IGNORECASE) is not None


def _numbers_in(text: str) -> list[Decimal]:
    """The numbers in digits or, if there are none, the small ones in words."""
    in_digits = [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]
    return in_digits or [Decimal(_SMALL_NUMBERS.index(word)) for word in _NUMBER_WORD.findall(text.lower())]


def _has_the_value(answer: _Answer, wanted: str) -> bool:
    from math_verify import parse, verify  # loads SymPy

    logging.getLogger("math_verify").setLevel(logging.CRITICAL)  # it would print replies
    has_alarm = os.name == "posix" and threading.current_thread() is threading.main_thread()
    seconds = _SECONDS if has_alarm else None
    text = answer.text
    if answer.boxed:
        text = f"\\boxed{{{text}}}"
    elif answer.announced:
        text = f"The final answer is {text.lstrip(':* ')}"
    gold, given = (parse(side, parsing_timeout=seconds) for side in (f"${wanted}$", text))
    return bool(verify(gold, given, timeout_seconds=seconds))
