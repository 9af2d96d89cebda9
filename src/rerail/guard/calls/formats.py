"""How model families write a tool call. A format is one row of `_FORMATS`: a head, a body and a tail."""

import ast
import html
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rerail.guard.calls.call import MODEL_JSON
from rerail.guard.wire.events import Json

_LONGEST_PYTHON = 100_000  # characters


class Untyped(str):
    """A value written with no quotes, so that only the schema can tell 3 from "3"."""


class Written(NamedTuple):
    name: str
    arguments: Json
    source: str  # the text that says so


# A body takes a text, an index and the name in the head. It returns calls and their end, or raises `ValueError`.
Calls = list[tuple[str, Json]]
Body = Callable[[str, int, str], tuple[Calls, int]]


def _json_arguments(text: str, at: int, name: str) -> tuple[Calls, int]:
    arguments, end = MODEL_JSON.raw_decode(text, at)
    return [(name, _object(arguments))], end


def _json_calls(text: str, at: int, _: str) -> tuple[Calls, int]:
    """Reads `{"name": …, "arguments": …}`, or a list of those."""
    value, end = MODEL_JSON.raw_decode(text, at)
    return [_json_call(_object(item)) for item in (value if isinstance(value, list) else [value])], end


def _json_call(call: Json) -> tuple[str, Json]:
    fields = {key: value for key, value in _object(call.get("function", call)).items() if key not in ("type", "id")}
    name = fields.pop("name", None)
    if not isinstance(name, str) or list(fields) not in (["arguments"], ["parameters"]):
        raise ValueError('a call has the keys "name" and "arguments", and no others')
    (arguments,) = fields.values()
    return name, _object(MODEL_JSON.decode(arguments) if isinstance(arguments, str) else arguments)


def _object(value: Any) -> Json:
    if not isinstance(value, dict):
        raise ValueError("a JSON object was expected")
    return value


def _python_calls(text: str, at: int, _: str) -> tuple[Calls, int]:
    """Reads `[f(a=1), g()]`. Nothing is run."""
    end = text.rfind("]", at, at + _LONGEST_PYTHON) + 1
    try:
        listed = ast.parse(text[at:end], mode="eval").body
        calls = []
        for call in listed.elts if isinstance(listed, ast.List) else [listed]:
            if not isinstance(call, ast.Call) or call.args or not all(keyword.arg for keyword in call.keywords):
                raise ValueError("every argument needs a name")
            calls.append((ast.unparse(call.func), {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}))
        return json.loads(json.dumps(calls)), end
    except (SyntaxError, TypeError, MemoryError) as error:  # the last is the parser's word for deep nesting
        raise ValueError("it is not a list of calls") from error


_GEMMA_QUOTE = r'(?:<\|"\|>|<escape>)'
_GEMMA_BODY = re.compile(rf"(?:{_GEMMA_QUOTE}.*?{_GEMMA_QUOTE}|[^<])*+", re.S)
_GEMMA_TOKEN = re.compile(rf'{_GEMMA_QUOTE}(.*?){_GEMMA_QUOTE}|"(?:\\.|[^"\\])*+"?|(?<=[{{,])([^][{{}},:<"]++):', re.S)


def _gemma_arguments(text: str, at: int, name: str) -> tuple[Calls, int]:
    """Reads JSON whose keys have no quotes, and whose strings have a token for one."""

    def as_json(token: re.Match[str]) -> str:
        if token[2]:
            return json.dumps(token[2].strip()) + ":"
        return token[0] if token[1] is None else json.dumps(token[1])

    body = _GEMMA_BODY.match(text, at)
    assert body
    return [(name, _object(MODEL_JSON.decode(_GEMMA_TOKEN.sub(as_json, body[0]))))], body.end()


def _tagged(opener: str, closer: str, *, own_lines: bool = False) -> Body:
    """Makes the body for arguments in tags. The opener has the groups `key` and, if it can say so, `string`."""
    opening = re.compile(opener)
    argument = re.compile(rf"{opener}(?P<value>.*?){closer}\s*+(?=<)", re.S)

    def read(text: str, at: int, name: str) -> tuple[Calls, int]:
        if text.startswith("{", at):
            return _json_arguments(text, at, name)
        arguments: Json = {}
        while match := argument.match(text, at):
            key, value, at = html.unescape(match["key"].strip()), match["value"], match.end()
            if key in arguments or opening.search(value):  # a guess could put one argument into another
                raise ValueError(f"the argument {key} is not closed, or comes twice")
            if own_lines:
                value = value.removeprefix("\n").removesuffix("\n")
            arguments[key] = value if match.groupdict().get("string") else Untyped(value)
        return [(name, arguments)], at

    return read


_NAME = r"([\w.-]{1,128})"
_CALL, _CALL_END = r"<(?:\w{1,12}[_:])?tool_call>", r"</(?:\w{1,12}[_:])?tool_call>"
_DSML = r"(?:[|｜]{1,2}DSML[|｜]{1,2} ?)?"
_SEEK_CALL, _SEEK_SEP, _SEEK_END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
_HARMONY_START = r"(?:<\|end\|>)?(?:<\|start\|>assistant)?"
_HARMONY_CHANNEL = r"<\|channel\|>(?:commentary|analysis)"
_HARMONY_END = r" ?(?:<\|constrain\|>)? ?(?:json|code)?<\|message\|>"
_PYTHON_LIST = r"(?=\[[\w.]{1,128}\()"
_JSON_CALL = r'(?=(?:\[\s{0,16})?\{\s{0,16}"(?:name|type|function|arguments|parameters)")'
_NAME_IN_JSON = re.compile(rf"""[\s\[{{]*+["']name["']\s*+:\s*+["']{_NAME}""")

_qwen_arguments = _tagged(r"<parameter=(?P<key>[^<>\n]{1,200})>", "</parameter>", own_lines=True)
_glm_arguments = _tagged(r"<arg_key>(?P<key>[^<>\n]{1,200})</arg_key>\s*+<arg_value>", "</arg_value>")
_invoke_arguments = _tagged(
    rf'<{_DSML}parameter name="(?P<key>[^"]{{1,200}})"(?: string="(?:(?P<string>true)|false)")?>',
    f"</{_DSML}parameter>",
)
_kimi_arguments = _tagged(
    r'<\|open\|>argument key="(?P<key>[^"]{1,200})" type="(?:(?P<string>string)|\w+)"<\|sep\|>',
    r"<\|close\|>argument<\|sep\|>",
)

_MARKED: tuple[tuple[str, Body, str], ...] = (
    (rf"(?:{_CALL}\s*+)?<function={_NAME}>", _qwen_arguments, rf"</function>(?:\s*+{_CALL_END})?"),  # Qwen, Llama
    (_CALL + _NAME, _glm_arguments, _CALL_END),  # GLM
    (_CALL, _json_calls, _CALL_END),  # Hermes, Qwen
    (r"\[TOOL_CALL\]", _json_calls, r"\[/TOOL_CALL\]"),
    (  # Kimi K2
        rf"<\|tool_call_begin\|>\s*+(?:functions\.)?{_NAME}(?::\d+)?\s*+<\|tool_call_argument_begin\|>",
        _json_arguments,
        r"<\|tool_call_end\|>",
    ),
    (rf'<\|open\|>call tool="{_NAME}"(?: index="\d+")?<\|sep\|>', _kimi_arguments, r"<\|close\|>call<\|sep\|>"),  # K3
    (rf"{_SEEK_CALL}function{_SEEK_SEP}{_NAME}\s*+```json", _json_arguments, rf"```\s*+{_SEEK_END}"),  # DeepSeek V3
    (_SEEK_CALL + _NAME + _SEEK_SEP, _json_arguments, _SEEK_END),  # DeepSeek V3.1
    (rf'<{_DSML}invoke name="{_NAME}"(?:>|(?= ?/>))', _invoke_arguments, f"</{_DSML}invoke>|/>"),  # V3.2 on, MiniMax
    (rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?", _json_arguments, ""),  # Mistral
    (r"<\|python_(?:tag|start)\|>" + _PYTHON_LIST, _python_calls, ""),  # Llama 4
    (r"\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call\|>", _json_calls, ""),  # older Mistral, Llama 3, Granite
    (  # Gemma
        rf"(?:<\|tool_call>|<start_function_call>)call:{_NAME}",
        _gemma_arguments,
        r"<tool_call\|>|<end_function_call>",
    ),
    (  # gpt-oss, which names the recipient before or after the channel
        rf"{_HARMONY_START}(?:{_HARMONY_CHANNEL})? ?to=functions\.{_NAME}(?:{_HARMONY_CHANNEL})?{_HARMONY_END}",
        _json_arguments,
        "",
    ),
)
_BARE: tuple[tuple[str, Body, str], ...] = ((_JSON_CALL, _json_calls, ""), (_PYTHON_LIST, _python_calls, ""))
_FORMATS = [
    (re.compile(rf"(?:{head})\s*+"), body, re.compile(rf"\s*+(?:{tail})")) for head, body, tail in _MARKED + _BARE
]

_SECTION = (
    rf"<{_DSML}(?:tool_|function_)?calls>|<minimax:tool_call>|<\|tool_calls_section_begin\|>|<｜tool▁calls▁begin｜>"
    r"|(?:(?:<\|open\|>response<\|sep\|>)?<\|close\|>response<\|sep\|>)?<\|open\|>tools<\|sep\|>"
)
_SECTION_END = (
    rf"</{_DSML}(?:tool_|function_)?calls>|</minimax:tool_call>|<\|tool_calls_section_end\|>|<｜tool▁calls▁end｜>"
    r"|<\|close\|>(?:tools|message)<\|sep\|>|<\|(?:python_end|call|eom_id|eot_id|eot|im_end|observation)\|>|<\|tool_response>|</s>"
)
_BETWEEN_CALLS = re.compile(rf"(?:[\s;]|{_SECTION}|{_SECTION_END})*+")

OPENER = re.compile(
    "|".join([_SECTION, *(head for head, _, _ in _MARKED)])
    + rf"|(?P<bare>(?:^|(?<=</think>))(?:{_JSON_CALL}|{_PYTHON_LIST})|\A[ \t]++(?:{_JSON_CALL}|{_PYTHON_LIST}))",
    re.M,
)
"""Finds where calls may begin. Those with no markup, in the group `bare`, begin a line."""

RESULT_OPENER = re.compile(r"[<\[][\w|｜▁]{0,12}?(?:response|result|observation|output)", re.I)


def read_calls(text: str, at: int) -> Iterator[Written]:
    """Yields the calls from an index on. Raises `ValueError` at anything else before the end of the text."""
    while (at := _skip_between(text, at)) < len(text):
        if not (found := _format_at(text, at)):
            raise ValueError("it is in no known format")
        head, body, tail = found
        name = head[1] if head.re.groups else ""
        try:
            calls, end = body(text, head.end(), name)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if not (calls and (closed := tail.match(text, end))):
            raise ValueError("it is not closed")
        source = text[at if name else head.end() : end]
        yield from (Written(called, arguments, source) for called, arguments in calls)
        at = closed.end()


def name_at(text: str, at: int) -> str:
    """Names the tool of a call that cannot be read, if its beginning can."""
    if not (found := _format_at(text, _skip_between(text, at))):
        return ""
    head = found[0]
    named = head if head.re.groups else _NAME_IN_JSON.match(text, head.end())
    return named[1] if named else ""


def _format_at(text: str, at: int) -> tuple[re.Match[str], Body, re.Pattern[str]] | None:
    for head, body, tail in _FORMATS:
        if match := head.match(text, at):
            return match, body, tail
    return None


def _skip_between(text: str, at: int) -> int:
    between = _BETWEEN_CALLS.match(text, at)
    assert between
    return between.end()
