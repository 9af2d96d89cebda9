"""The request that failed, from a body, a pasted curl command, a transcript or an incident."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import Request, given
from rerail.tools.doctor.agent_requests import on_api
from rerail.tools.doctor.files.shell import ASSIGNMENT, UNEXPANDED, commands
from rerail.tools.doctor.files.text import read_text, unfenced
from rerail.tools.errors import ToolError
from rerail.tools.logs import apis
from rerail.tools.logs.files import File
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.judge import judge
from rerail.tools.logs.reading import Logs
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.values import embedded, whole_characters

_CURL = re.compile(r"(?<![\w\"'-])curl(?:\.exe)?\s")
_DATA_FLAG = re.compile(r"(?:-[sSNvLk]*d|--json=?|--data(?:-raw|-binary|-ascii)?=?)(.*)", re.S)
_OF_A_REQUEST = ("max_tokens", "max_completion_tokens", "temperature", "stream", "options", "continue_final_message")
_OF_A_LOG = ("response", "completion", "output", "choices", "result")
_decode = json.JSONDecoder(strict=False).raw_decode  # a pasted prompt may have real line breaks


class FailingRequest(NamedTuple):
    request: Request  # on its own API, with no headers and so no key
    lacks: tuple[str, ...] = ()  # what the file does not have of the real request, such as "the system prompt"


def read_request(path: Path) -> FailingRequest:
    try:
        failing = _read(path, read_text(path))
        apis.read_request(*failing.request)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ToolError(f"{path} has a malformed request ({error}). Give the body as the client sent it.") from None
    return failing


def _read(path: Path, text: str) -> FailingRequest:
    if not text.lstrip().startswith(("{", "[")):
        text = unfenced(text)
        if _CURL.search(text.partition("{")[0]):
            return FailingRequest(_from_curl(path, text))
    records = _objects(text)
    first = next(records, {})
    if "rerail_incident" in first or "incidents" in first:
        incidents = msgspec.convert(first.get("incidents", [first, *records]), list[Json])
        return FailingRequest(_from_incidents(path, incidents))
    if _is_body(first) and not next(records, None):
        return FailingRequest(Request(apis.api_of(first), first))
    return _from_log(path, text)


def _objects(text: str, line: int = 1) -> Iterator[Json]:
    """Yields the JSON objects from this line on, up to the first that is broken."""
    end = len(text) - len(text.split("\n", line - 1)[-1])
    with suppress(ValueError):
        while True:
            value, end = _decode(text, text.index("{", end))
            yield whole_characters(value)


def _is_body(record: Json) -> bool:
    """Whether this is a request. One that ends in a reply is a transcript, unless it has a request's settings."""
    if not apis.api_of(record) or any(key in record for key in _OF_A_LOG):
        return False
    ends_in_a_reply = any(last.get("role") == "assistant" for last in apis.objects_in(record.get("messages"))[-1:])
    return not ends_in_a_reply or any(key in record for key in _OF_A_REQUEST)


def _request_in(record: Any, url: str = "") -> Request | None:
    """Finds a body, bare or in the envelope of a batch, a gateway's log or an incident."""
    if not isinstance(record, dict):
        return None
    url = url or str(record.get("api") or record.get("url") or record.get("path") or "")
    for key in ("request", "request_body", "body"):
        if request := _request_in(embedded(record.get(key)), url):
            return request
    return Request(path, record) if (path := apis.api_of(record, url)) else None


def _from_curl(path: Path, text: str) -> Request:
    variables: dict[str, str] = {}
    for words in commands(text, variables):
        if assignment := ASSIGNMENT.match(words[-1]):
            variables[assignment[1]] = assignment[3]
        flags = ((_DATA_FLAG.fullmatch(word), after) for word, after in zip(words, [*words[1:], ""], strict=True))
        data = next((flag[1] or after for flag, after in flags if flag), "") if _CURL.search(" ".join(words)) else ""
        if data.startswith("@"):
            data = words[-1] if data == "@-" else read_text(path.parent / data[1:])
        if not data:
            continue
        data = re.sub(f'{UNEXPANDED}"?(.*?)"?{UNEXPANDED}', r"\1", data)
        url = next((word for word in words if re.fullmatch(r"\S*/(?:v1|api)/\S+", word)), "")
        if request := _request_in(_as_json(path, data), url):
            return request
    raise ToolError(f"The curl command in {path} sends no prompt. It needs -d with messages, input or prompt.")


def _as_json(path: Path, text: str) -> Any:
    try:
        return whole_characters(_decode(text.strip())[0])
    except json.JSONDecodeError as error:
        raise ToolError(f"The request in {path} is not valid JSON: {error}. Check its quotes and commas.") from None


def _from_incidents(path: Path, incidents: list[Json]) -> Request:
    for incident in incidents:
        if msgspec.convert(incident.get("rerail_incident"), int) != 1:
            raise ToolError(f"{path} was written by a newer rerail. Upgrade to read it.")
        if request := _request_in(incident):
            return request
    raise ToolError(f"No incident in {path} has its request. The guard keeps requests only under --record.")


def _from_log(path: Path, text: str) -> FailingRequest:
    """Takes the request of the first bad reply, whose history is still clean, or else of the last reply."""
    if not path.is_file():
        raise ToolError("A transcript cannot be read from a pipe. Save it, and name the file.")
    logs, reply = Logs([File(path)], Fields(prompts_suffice=True)), None
    for reply in logs.replies():
        if judge(reply, "normal").failures:
            break
    (source,) = logs.sources.values()
    unread = tuple(f"line {line}, which could not be read ({reason})" for line, reason in source.skips[:1])
    record = next(_objects(text, reply.line if reply else 1), {})
    if reply and (logged := _request_in(record)) and (logged.body is not record or _is_body(record)):
        return FailingRequest(logged, unread)
    if reply and reply.context.messages:
        request, lacks = _rebuilt(reply, record)
        return FailingRequest(request, lacks + unread)
    if reply and record:
        raise ToolError(f"{path} has replies, but not the prompts before them. Give the request, or a full transcript.")
    if text.lstrip().startswith("{") and not record:
        _as_json(path, text)  # raises with the place of the mistake
    raise ToolError(f"{path} has no request. Give a request body, a curl command, a transcript or an incident.")


def _rebuilt(reply: Reply, record: Json) -> FailingRequest:
    """Makes a request of the conversation before a reply, and notes what a transcript leaves out."""
    messages, tools = list(reply.context.messages), list(reply.context.tools)
    roles = {message["role"] for message in messages}
    sampling = {key: record[key] for key in ("temperature", "top_p", "top_k", "max_tokens") if key in record}
    unlogged = (reply.usage.prompt or 0) - reply.context.tokens
    missing = {
        "the system prompt": "system" not in roles,
        "the tools' definitions": not tools and (reply.agent_api or "tool" in roles),
        "the user's first message": "user" not in roles,
        "the sampling settings": not sampling,
        f"about {unlogged:,} of the prompt's {reply.usage.prompt or 0:,} tokens": unlogged > reply.context.tokens // 2,
    }
    if "user" not in roles:  # `claude -p` does not print its prompt, and templates want a user's turn first
        messages.insert(1 if "system" in roles else 0, {"role": "user", "content": "Continue."})
    chat = given(model=reply.model or None, messages=messages, tools=tools or None) | sampling
    return FailingRequest(on_api(reply.agent_api, chat), tuple(what for what, lacking in missing.items() if lacking))
