"""Rows and records that keep the reply in a field: one of the usual names, or one that the user names."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.errors import ToolError
from rerail.tools.logs.formats.conversations import KEYS as CONVERSATION_KEYS
from rerail.tools.logs.formats.format import Format
from rerail.tools.logs.formats.preferences import CHOSEN
from rerail.tools.logs.history import context_of
from rerail.tools.logs.reply import Passage, Reply, ending_of
from rerail.tools.logs.values import as_id, count_of, embedded, time_of

# The likeliest name comes first.
_REPLY_NAMES = (
    *("response", "completion", "model_response", "model_output", "generated_text", "generation", "output"),
    *("output_text", "response_text", "reply", "prediction", "responses", "completions", "outputs", "generations"),
)
_LOOSE_NAMES = ("text", "content", "answer")  # which a message, an event or a data set uses for something else
USUAL_NAMES = {
    "text": _REPLY_NAMES + _LOOSE_NAMES,
    "reasoning": ("reasoning", "reasoning_content", "thinking"),
    "channel": ("channel",),
    "prompt": ("messages", "request", "prompt", "question", "instruction", "input", "query", "problem"),
    "id": ("id", "request_id", "custom_id", "question_id", "task_id", "uid"),
    "model": ("model", "model_name", "model_id"),
    "time": ("time", "timestamp", "created", "created_at", "date"),
    "prompt_tokens": ("prompt_tokens", "input_tokens"),
    "cached_tokens": ("cached_tokens",),
    "completion_tokens": ("completion_tokens", "output_tokens"),
    "finish_reason": ("finish_reason", "stop_reason", "done_reason"),
}


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold() or name


_PLAIN_NAMES = {name: [*map(_plain, usual)] for name, usual in USUAL_NAMES.items()}
_PLAIN_REPLY_NAMES = [*map(_plain, _REPLY_NAMES)]


class Found(NamedTuple):
    key: str
    value: Any


class Fields:
    """Where a record keeps each thing. The user says so as `NAME=PATH`, with a column's name or a JMESPath."""

    def __init__(self, options: Iterable[str] = (), *, prompts_suffice: bool = False) -> None:
        self.prompts_suffice = prompts_suffice  # else a record needs a reply
        self.named: dict[str, str] = {}
        for option in options:
            name, path = match.groups() if (match := re.fullmatch(r"(\w+)=(.*)", option)) else ("text", option)
            if name not in USUAL_NAMES or not path:
                raise ToolError(f"--field {option} must be NAME=PATH, where NAME is one of {', '.join(USUAL_NAMES)}.")
            self.named[name] = path

    def are_in(self, columns: list[str]) -> bool:
        """Whether a table with these columns has what is wanted, or conversations."""
        found = self.find(dict.fromkeys(columns, ""))
        is_wanted = "text" in found or (self.prompts_suffice and "prompt" in found)
        return is_wanted or any(column in CONVERSATION_KEYS or column.casefold() == CHOSEN for column in columns)

    def find(self, record: Json) -> dict[str, Found]:
        usage = record["usage"] if isinstance(record.get("usage"), dict) else {}
        present = {_plain(key): Found(key, value) for key, value in (usage | record).items()}
        is_message = not record.keys().isdisjoint(("role", "type", *CONVERSATION_KEYS))
        is_strict = is_message or not present.keys().isdisjoint(_PLAIN_REPLY_NAMES)  # even if that field is null
        found = {}
        for name, usual in (_PLAIN_NAMES | {"text": _PLAIN_REPLY_NAMES} if is_strict else _PLAIN_NAMES).items():
            path = self.named.get(name)
            if matches := [present[key] for key in ([_plain(path)] if path else usual) if key in present]:
                found[name] = next((match for match in matches if match.value is not None), matches[0])
            elif path and (value := _search(path, record)) is not None:
                found[name] = Found(path, value)
        return found


def _search(path: str, record: Json) -> Any:
    try:
        return jmespath.search(path, record)
    except (JMESPathError, TypeError):  # it may name a column of another file, or compare a number with text
        return None


class Flat(Format):
    name = "records"

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._found: dict[str, Found] = {}  # in the record last asked about

    def matches(self, record: Json) -> bool:
        self._found = self._fields.find(record)
        text = self._value("text")
        if text is not None:
            return bool(_texts(text))
        has_prompt = self._fields.prompts_suffice and isinstance(self._value("prompt"), str)
        return ("text" in self._found or has_prompt) and record.keys().isdisjoint(("type", *CONVERSATION_KEYS))

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        value = self._value
        self.name = f"field {(self._found.get('text') or self._found['prompt']).key}"
        texts, ending = _texts(value("text")), ending_of(value("finish_reason"))
        time = time_of(value("time"))
        channel = value("channel") if value("channel") in ("reasoning", "tool_args") else "content"
        context = context_of(embedded(value("prompt")))
        for sample, text in enumerate(texts or [""]):
            said = [("reasoning", text_of(value("reasoning"))), (channel, text)]
            passages = [Passage(channel, text, line) for channel, text in said if text]
            yield Reply(
                line,
                passages if texts or passages else None,
                context if context.messages else context_of(text_of(value("prompt"))),
                as_id(value("id")),
                text_of(value("model")).strip(),
                time,
                Usage(*(count_of(value(f"{name}_tokens")) for name in ("prompt", "completion", "cached"))),
                ending,
                sample if len(texts) > 1 else None,
                may_be_empty=bool(record.get("tool_calls", ending == "tool_calls")),
                odd_time="" if time else text_of(value("time"))[:40],
            )

    def _value(self, name: str) -> Any:
        return self._found[name].value if name in self._found else None


def _texts(value: Any) -> list[str]:
    """Gives the replies in a field. A list holds several, to one prompt."""
    if isinstance(value, list):
        return [text for item in value if not isinstance(item, list) for text in _texts(item)]
    if isinstance(value, dict):
        return [text] if (text := text_of(value.get("content") or value)) else []
    return [value] if isinstance(value, str) else []
