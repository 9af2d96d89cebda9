"""The request that failed, from a body, a pasted curl command, a transcript or an incident."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.framing import MISSHAPEN
from rerail.guard.wire.request import Request, given
from rerail.tools.doctor.files.shell import ASSIGNMENT, LIVE, commands
from rerail.tools.doctor.files.text import read_text, unfenced
from rerail.tools.doctor.request_apis import on_agents_api
from rerail.tools.errors import ToolError
from rerail.tools.logs.apis import api_of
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


@dataclass(frozen=True)
class Given:
    request: Request  # on its own API, with no headers and so no key
    source: str = "a request body"
    lacks: tuple[str, ...] = ()  # what the file does not have of the real request, such as "the system prompt"
    symptom: str = ""  # the kind of failure, if the file has the bad reply
    reply: str = ""


def read_request(path: Path) -> Given:
    text = read_text(path)
    try:
        found = _read(path, text)
        CODECS[found.request.path].request(found.request.body).check()
    except (*MISSHAPEN, RecursionError) as error:
        raise ToolError(f"{path} has a misshapen request ({error!r}). Give the body as the client sent it.") from None
    return found


def _read(path: Path, text: str) -> Given:
    if not text.lstrip().startswith(("{", "[")):
        text = unfenced(text)
        if _CURL.search(text.partition("{")[0]):
            return _from_curl(path, text)
    records = _objects(text)
    first = next(records, {})
    if "rerail_incident" in first or "incidents" in first:
        return _from_incidents(path, first.get("incidents", chain([first], records)))
    if _is_body(first) and not next(records, None):
        return Given(Request(api_of(first), first))
    return _from_log(path, text)


def _objects(text: str, line: int = 1) -> Iterator[Json]:
    """The JSON objects from this line on, up to the first that is broken."""
    end = len(text) - len(text.split("\n", line - 1)[-1])
    with suppress(ValueError):
        while True:
            value, end = _decode(text, text.index("{", end))
            yield whole_characters(value)


def _is_body(record: Json) -> bool:
    """A conversation that ends in a reply is a transcript, unless it has a request's settings: then it is a prefill."""
    if not api_of(record) or any(key in record for key in _OF_A_LOG):
        return False
    last = record["messages"][-1] if record.get("messages") else {}
    return last.get("role") != "assistant" or any(key in record for key in _OF_A_REQUEST)


def _request_in(record: Any, url: str = "") -> Request | None:
    """A body, bare or in the envelope of a batch, a gateway's log or an incident."""
    if not isinstance(record, dict):
        return None
    url = url or str(record.get("api") or record.get("url") or record.get("path") or "")
    for key in ("request", "request_body", "body"):
        if request := _request_in(embedded(record.get(key)), url):
            return request
    return Request(path, record) if (path := api_of(record, url)) else None


def _from_curl(path: Path, text: str) -> Given:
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
        data = re.sub(f'{LIVE}"?(.*?)"?{LIVE}', r"\1", data)
        url = next((word for word in words if re.fullmatch(r"\S*/(?:v1|api)/\S+", word)), "")
        if request := _request_in(_as_json(path, data), url):
            return Given(request, "a curl command")
    raise ToolError(f"The curl command in {path} sends no prompt. It needs -d with messages, input or prompt.")


def _as_json(path: Path, text: str) -> Any:
    try:
        return whole_characters(_decode(text.strip())[0])
    except json.JSONDecodeError as error:
        raise ToolError(f"The request in {path} is not valid JSON: {error}. Check its quotes and commas.") from None


def _from_incidents(path: Path, incidents: Iterable[Json]) -> Given:
    for incident in incidents:
        if incident["rerail_incident"] != 1:
            raise ToolError(f"{path} was written by a newer rerail. Upgrade to read it.")
        if request := _request_in(incident):
            reply = incident.get("before", "") + incident.get("after", "")
            return Given(request, f"incident {incident['id']}", (), incident["kind"], reply)
    raise ToolError(f"No incident in {path} has its request. The guard keeps requests only under --record.")


def _from_log(path: Path, text: str) -> Given:
    """The request of the first bad reply, whose history is still clean, or else of the last reply."""
    if not path.is_file():
        raise ToolError("A transcript cannot be read from a pipe. Save it, and name the file.")
    logs, chosen, symptom = Logs([File(path)], Fields(prompts_suffice=True)), None, ""
    for reply in logs.replies():
        chosen, symptom = reply, next((failure.kind for failure in judge(reply, "normal").failures), "")
        if symptom:
            break
    (source,) = logs.sources.values()
    if not chosen or source.format == "plain text":
        if text.lstrip().startswith("{") and not next(_objects(text), None):
            _as_json(path, text)
        raise ToolError(f"{path} has no request. Give a request body, a curl command, a transcript or an incident.")
    record = next(_objects(text, chosen.line), {})
    logged = _request_in(record)
    if logged and (logged.body is not record or _is_body(record)):
        found = Given(logged)
    else:
        found = _rebuilt(path, chosen, source.format, record)
    if source.skips:
        found = replace(found, lacks=(*found.lacks, "line {}, which could not be read ({})".format(*source.skips[0])))
    said = "".join(passage.text for passage in chosen.passages or ()) if symptom else ""
    return replace(found, source=f"line {chosen.line} of {path.name} ({source.format})", symptom=symptom, reply=said)


def _rebuilt(path: Path, reply: Reply, format: str, record: Json) -> Given:
    messages, tools = list(reply.context.messages), list(reply.context.tools)
    if not messages:
        raise ToolError(f"{path} has replies, but not the prompts before them. Give the request, or a full transcript.")
    roles = {message["role"] for message in messages}
    is_agent = format in ("Claude Code", "Codex")
    sampling = {key: record[key] for key in ("temperature", "top_p", "top_k", "max_tokens") if key in record}
    unlogged = (reply.usage.prompt or 0) - reply.context.tokens
    missing = {
        "the system prompt": "system" not in roles,
        "the tools' definitions": not tools and (is_agent or "tool" in roles),
        "the user's first message": "user" not in roles,
        "the sampling settings": not sampling,
        f"about {unlogged:,} of the prompt's {reply.usage.prompt or 0:,} tokens": unlogged > reply.context.tokens // 2,
    }
    if "user" not in roles:  # `claude -p` does not print its prompt, and templates want a user's turn first
        messages.insert("system" in roles, {"role": "user", "content": "Continue."})
    chat = given(model=reply.model or None, messages=messages, tools=tools or None) | sampling
    return Given(on_agents_api(format, chat), lacks=tuple(what for what, lacking in missing.items() if lacking))
