"""Codex's rollouts, and the output of `codex exec --json`."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.logs.apis import RESPONSES, read_request
from rerail.tools.logs.formats.format import Format, id_of, model_of
from rerail.tools.logs.history import History, completed
from rerail.tools.logs.reply import Passage, Reply, passages_of
from rerail.tools.logs.values import count_of, time_of


class CodexRollout(Format):
    """A reply is a run of the model's items. Its count of tokens follows it, at times after the tools' results."""

    name = "Codex"
    agent_api = "/v1/responses"
    needs_order = True

    def __init__(self) -> None:
        self._history = History()
        self._model = ""
        self._open: Reply | None = None
        self._items: list[Json] = []  # the open reply's
        self._results: list[Json] = []  # the messages since

    def matches(self, record: Json) -> bool:
        kinds = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
        return record.get("type") in kinds and "payload" in record

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        match record["type"], msgspec.convert(record["payload"], Json):
            case "response_item", item:
                yield from self._item(item, record, line)
            case "event_msg", {"type": "token_count", "info": {"last_token_usage": dict(usage)}} if self._open:
                counts = (usage.get(key) for key in ("input_tokens", "output_tokens", "cached_input_tokens"))
                self._open.usage = Usage(*map(count_of, counts))
                yield from self.close()
            case "turn_context", payload:
                self._model = model_of(payload)
            case "session_meta", payload:
                yield from self.close()
                instructions = text_of(payload.get("base_instructions") or payload.get("instructions"))
                self._history = History([{"role": "system", "content": instructions}] if instructions else [])
            case "compacted", _:
                yield from self.close()
                self._history.compact()

    def close(self) -> Iterator[Reply]:
        if self._open:
            yield self._open
            self._history.extend([*_as_chat(self._items), *self._results])
        self._open, self._items, self._results = None, [], []

    def _item(self, item: Json, record: Json, line: int) -> Iterator[Reply]:
        for message in _as_chat([item]):
            if message["role"] != "assistant":
                (self._results if self._open else self._history).extend([message])
                continue
            if self._results:
                yield from self.close()
            time = time_of(record.get("timestamp"))
            reply = self._open = self._open or Reply(line, [], self._history.context(), id_of(item), self._model, time)
            reply.passages = [*(reply.passages or ()), *passages_of(message, line)]
            self._items.append(item)


def _as_chat(items: list[Json]) -> list[Json]:
    return read_request(RESPONSES, {"input": completed(items)}).messages


class CodexExec(Format):
    """The output of `codex exec --json`, which has no prompts, and only totals of tokens."""

    name = "Codex"
    agent_api = "/v1/responses"
    needs_order = True

    def __init__(self) -> None:
        self._thoughts: list[Passage] = []

    def matches(self, record: Json) -> bool:
        return record.get("type") == "item.completed" and "item" in record

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        item = msgspec.convert(record["item"], Json)
        if item.get("type") == "reasoning":
            self._thoughts.append(Passage("reasoning", text_of(item), line))
        elif item.get("type") == "agent_message":
            passages, self._thoughts = [*self._thoughts, Passage("content", text_of(item), line)], []
            yield Reply(passages[0].line, passages, id=id_of(item))
        else:
            yield from self.close()

    def close(self) -> Iterator[Reply]:
        thoughts, self._thoughts = self._thoughts, []
        if thoughts:
            yield Reply(thoughts[0].line, thoughts)
