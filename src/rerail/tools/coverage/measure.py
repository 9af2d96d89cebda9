"""What a request is made of, in tokens: which scripts, and how much prose, code and tool calls.

A text's tokens are divided between the scripts by the bytes of its letters. Code is text that is fenced or has lines
shaped like code. Tool definitions count as tool calls, and a tool's result counts as code or prose.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from rerail.guard.detection.scripts import RUNS
from rerail.guard.wire.events import Json
from rerail.tools.coverage.tokens import CountTokens
from rerail.tools.logs.history import texts_of

SCRIPTS = tuple(RUNS)
CONTENTS = ("prose", "code", "tool calls")
_REMEMBERED = 50_000  # texts; each turn of a session repeats all before it
_FENCE = re.compile(r"\s*(?:```|~~~)")
_CODE_LINE = re.compile(
    r"^(?:\s*\d+[\t→:|])?"  # as an agent's tool numbers a file
    r"(?:\s*(?:def|class|import|return|const|let|var|fn|func|function|package|#include|#define|@@|\$) |from \S+ import "
    r"|(?:\t| {4})\s*+[^-*\d]|\s*+[\w.\[\]]++ [-+:|]?= |\s*+(?:</?\w|//|\"[^\"]*+\":)|\s*+[\w.]++\()"
    r"|[{};(\[]\s*+$|\):\s*+$"
)


class Measure(NamedTuple):
    tokens: int
    mix: Sequence[float]  # tokens in each of SCRIPTS, then in each of CONTENTS
    prefixes: Sequence[int]  # a fingerprint of the request up to each of its texts; the last is of the whole


class Meter:
    """Measures requests, and remembers the texts that it has met."""

    def __init__(self, count: CountTokens) -> None:
        self._count = count
        self._known: dict[int, Measure] = {}

    def measure(self, request: Json) -> Measure:
        texts = [self._text(*piece) for piece in _pieces(request)]
        mix = [sum(column) for column in zip(*(text.mix for text in texts), strict=True)]
        prefixes = accumulate((text.prefixes[0] for text in texts), lambda before, digest: hash((before, digest)))
        return Measure(sum(text.tokens for text in texts), mix, list(prefixes))

    def _text(self, text: str, is_tool: bool) -> Measure:
        if (key := hash((text, is_tool))) not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            tokens, code = self._count(text), None if is_tool else _code_share(text)
            shares = _script_shares(text) + ([0, 0, 1] if code is None else [1 - code, code, 0])
            digest = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())  # the same in every run
            self._known[key] = Measure(tokens, [tokens * share for share in shares], [digest])
        return self._known[key]


def _pieces(request: Json) -> Iterator[tuple[str, bool]]:
    """Gives each text, and whether it is a tool's definition or call. A tool's result counts as code or prose."""
    if tools := request.get("tools"):
        yield msgspec.json.encode(tools).decode(), True
    for message in request["messages"]:
        yield from ((text, channel == "tool_args") for channel, text in texts_of(message))


def _script_shares(text: str) -> list[float]:
    """Each script's share of the letters' bytes, which go with tokens better than the number of letters does."""
    sizes = [0 if text.isascii() else len("".join(runs.findall(text)).encode()) for runs in RUNS.values()]
    if total := sum(sizes):
        return [size / total for size in sizes]
    return [1 if script == "Latin" else 0 for script in SCRIPTS]


def _code_share(text: str) -> float:
    code, fenced = 0, False
    for line in text.splitlines(keepends=True):
        is_fence = bool(_FENCE.match(line))
        fenced ^= is_fence
        if fenced or is_fence or _CODE_LINE.search(line):
            code += len(line)
    return code / len(text)
