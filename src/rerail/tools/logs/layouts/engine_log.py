"""A server's own log: replies as vLLM and SGLang print them, and draft acceptance. Other lines are ignored."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rerail.tools.logs.drafts import Acceptance
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.source import Source
from rerail.tools.logs.values import decode, whole_characters

_ENGINE = re.compile(
    r"Generated response \S+.{0,30} output: |Finish: obj=|SpecDecoding metrics:|(?:Decode|Prefill) batch\b.{0,40}#"
    r"|draft acceptance.{0,30} accepted /|^llama_model_loader: "
)
_LOG_LINE = re.compile(r".{0,60}?(?:\d\d:\d\d:\d\d|\b(?:INFO|DEBUG|WARNING|ERROR)\b)")
_VLLM_REPLY = re.compile(
    r"Generated response (?P<id>\S+?)(?: \(streaming (?P<part>\w+)\))?: output: "
    r"""(?P<text>'(?>(?:[^'\\]++|\\.)*)'|"(?>(?:[^"\\]++|\\.)*)")(?:.*finish_reason: (?P<reason>\w+))?"""
)
_OPEN_STREAMS = 4096


def prevails(lines: Sequence[str]) -> bool:
    distinct = set(lines)  # a reply may loop on a log line
    return any(map(_ENGINE.search, distinct)) or sum(bool(_LOG_LINE.match(line)) for line in distinct) > len(lines) / 2


def read(lines: Iterable[str], source: Source) -> Iterator[tuple[int, object]]:
    source.formats.append("server log")
    acceptance, streams = Acceptance(), _Streams()
    for number, line in enumerate(lines, 1):
        try:
            if match := _VLLM_REPLY.search(line):
                yield from streams.read(match, number)
            elif "Finish: obj=" in line and (at := line.rfind(", out={'")) >= 0:
                out = _literal(line[at:].removeprefix(", out="))
                yield number, {"event": "request.finished", "out": out}
            elif '{"' in line and line.rstrip().endswith("}"):
                yield number, decode(line[line.index('{"') :])
            elif "Generated response " in line and " output: " in line:
                source.skip(number, "cut off")
            elif "ccept" in line:
                acceptance.read(line, number)
        except (ValueError, RecursionError):
            source.skip(number, "a record that cannot be parsed")
    yield from streams.abandon(keep=0)
    source.draft_readings, source.stretches = acceptance.readings, acceptance.stretches()


def _literal(text: str) -> Any:
    """Reads what Python's `repr` wrote, and raises `ValueError` if that is not data that JSON could hold."""
    try:
        return whole_characters(ast.literal_eval(text))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError(text) from error


class _Streams:
    """Joins the deltas that vLLM logs. A stream that was aborted, as loops often are, has no whole text after them."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[int, list[str]]] = {}

    def read(self, match: re.Match[str], line: int) -> Iterator[tuple[int, Reply]]:
        text = _literal(match["text"])
        if match["part"] == "delta":
            self._open.setdefault(match["id"], (line, []))[1].append(text)
            yield from self.abandon(keep=_OPEN_STREAMS)
        else:
            self._open.pop(match["id"], None)
            truncated = match["reason"] == "length" if match["reason"] and not match["part"] else None
            yield line, Reply(line, [Passage("content", text, line)], id=match["id"], truncated=truncated)

    def abandon(self, keep: int) -> Iterator[tuple[int, Reply]]:
        while len(self._open) > keep:
            line, deltas = self._open.pop(oldest := next(iter(self._open)))
            yield line, Reply(line, [Passage("content", "".join(deltas), line)], id=oldest)
