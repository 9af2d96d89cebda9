"""A server's own log: replies as vLLM and SGLang print them, and draft acceptance. Other lines are ignored."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rerail.guard.wire.events import Json
from rerail.tools.logs.drafts import Acceptance
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.source import Source
from rerail.tools.logs.values import decode, whole_characters

_ENGINE = re.compile(
    r"Generated response \S+.{0,30} output: |Finish: obj=|SpecDecoding metrics:|(?:Decode|Prefill) batch\b.{0,40}#"
    r"|draft acceptance.{0,30} accepted /|^llama_model_loader: "
)
_LOG_LINE = re.compile(r".{0,60}?(?:\d\d:\d\d:\d\d|\b(?:INFO|DEBUG|WARNING|ERROR)\b)")
_STRING = r"""(?:'(?>(?:[^'\\]++|\\.)*)'|"(?>(?:[^"\\]++|\\.)*)")"""
_REQUEST = re.compile(
    r"Received request (?:(cmpl-\S+)-\d+|(\S+)): params: SamplingParams"
    r"|Receive: obj=GenerateReqInput\(rid='(?!HEALTH_CHECK)([^']+)'.*'n': 1,"  # several samples get new ids
)
_VLLM_REPLY = re.compile(
    rf"Generated response (?P<id>\S+?)(?: \(streaming (?P<part>\w+)\))?: output: (?P<text>{_STRING})"
    r"(?:.*finish_reason: (?P<reason>\w+))?"
)
_VLLM_CHANNELS = re.compile(
    r"(?P<content>.*?)(?: ?\[reasoning: (?P<reasoning>.*?)\])?(?: ?\[tool_calls: (?P<tool_args>.*)\])?", re.DOTALL
)
_SGLANG_ID = re.compile(r"\brid='([^']+)'")
_SGLANG_PROMPT = re.compile(rf"[( ]text=({_STRING}(?: \.\.\. {_STRING})?)")
_SGLANG_TOKEN = re.compile(rf"({_STRING})( \.\.\. )?|(\] \.\.\. \[)|-?\b(?:nan|inf)\b")
_OPEN_REQUESTS = 4096


def prevails(lines: Sequence[str]) -> bool:
    distinct = set(lines)  # a reply may loop on a log line
    return any(map(_ENGINE.search, distinct)) or sum(bool(_LOG_LINE.match(line)) for line in distinct) > len(lines) / 2


def read(lines: Iterable[str], source: Source) -> Iterator[tuple[int, object]]:
    source.formats.append("server log")
    acceptance, requests = Acceptance(), _Requests(source)
    for number, line in enumerate(lines, 1):
        try:
            if match := _VLLM_REPLY.search(line):
                yield from requests.read_vllm(match, number)
            elif "Finish: obj=" in line:
                if id := _SGLANG_ID.search(line):
                    requests.close(id[1])
                yield number, _sglang_record(line)
            elif match := _REQUEST.search(line):
                requests.open(match[match.lastindex or 0], number)
            elif "] server_args=" in line:
                acceptance.read_settings(line)
            elif "] Receive" in line:  # SGLang's other lines on a request, which may quote JSON
                continue
            elif '{"' in line and (line.rstrip().endswith("}") or '"request.finished"' in line):
                yield number, decode(line[line.index('{"') :])
            elif "Generated response " in line and " output: " in line:
                source.skip(number, "cut off")
            elif "ccept" in line:
                acceptance.read(line, number)
        except (ValueError, RecursionError):
            source.skip(number, "a record that cannot be parsed")
        yield from requests.abandon(keep=_OPEN_REQUESTS)
    yield from requests.abandon(keep=0)
    source.draft_readings, source.stretches = acceptance.readings, acceptance.stretches()


def _literal(text: str) -> Any:
    """Reads what Python's `repr` wrote, and raises `ValueError` if that is not data that JSON could hold."""
    try:
        return whole_characters(ast.literal_eval(text))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError(text) from error


def _sglang_record(line: str) -> Json:
    """Turns a line of SGLang's text format into a record of its JSON format."""
    request, _, out = line.rpartition(", out={'")
    prompt = _sglang_literal(match[1]) if (match := _SGLANG_PROMPT.search(request)) else ""
    return {"event": "request.finished", "obj": {"text": prompt}, "out": _sglang_literal("{'" + out)}


def _sglang_literal(text: str) -> Any:
    """SGLang writes a long string or list as its two ends, with three dots between them."""

    def as_python(token: re.Match[str]) -> str:
        string, after_string, within_list = token.groups()
        if string:
            return f"{string} '...' " if after_string else string
        return ", " if within_list else "None"

    return _literal(_SGLANG_TOKEN.sub(as_python, text))


@dataclass
class _Request:
    line: int
    deltas: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by channel
    ending: str = ""


class _Requests:
    """The requests that have no whole reply yet. One that was aborted, as loops often are, never gets one."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._open: dict[str, _Request] = {}

    def open(self, id: str, line: int) -> _Request:
        return self._open.setdefault(id, _Request(line))

    def close(self, id: str) -> _Request | None:
        return self._open.pop(id, None)

    def read_vllm(self, match: re.Match[str], line: int) -> Iterator[tuple[int, Reply]]:
        id, text, ending = match["id"], _literal(match["text"]), (match["reason"] or "").removeprefix("None")
        if match["part"] == "delta":
            request = self.open(id, line)
            request.ending = ending
            for channel, delta in _channels(text):
                request.deltas[channel].append(delta)
        elif match["part"]:
            ending = stream.ending if (stream := self.close(id)) else ""
            yield line, Reply(line, [Passage("content", text, line)], id=id, ending=ending, unparsed=True)
        else:
            self.close(id)
            yield line, Reply(line, [Passage(*said, line) for said in _channels(text)], id=id, ending=ending)

    def abandon(self, keep: int) -> Iterator[tuple[int, Reply]]:
        while len(self._open) > keep:
            request = self._open.pop(id := next(iter(self._open)))
            line = request.line
            if passages := [Passage(channel, "".join(deltas), line) for channel, deltas in request.deltas.items()]:
                yield (
                    line,
                    Reply(line, passages, id=id, ending=request.ending, gap="" if request.ending else "unfinished"),
                )
            elif self._source.replies:  # else this server logs none
                yield line, Reply(line, None, id=id)


def _channels(text: str) -> list[tuple[str, str]]:
    """Takes off the labels in which vLLM wraps reasoning and calls."""
    labelled = _VLLM_CHANNELS.fullmatch(text) if text.endswith("]") and text.count("[reasoning: ") < 2 else None
    texts = labelled.groupdict() if labelled else {"content": text}
    return [(channel, said) for channel, said in texts.items() if said]
