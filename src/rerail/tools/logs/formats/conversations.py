"""Conversations in the `messages` or the ShareGPT style. Every assistant turn is a reply."""

from collections.abc import Iterator

from rerail.guard.wire.events import Json
from rerail.tools.logs.formats.format import Format, id_of, model_of
from rerail.tools.logs.history import History, as_chat, texts_of
from rerail.tools.logs.reply import Reply, reply_of
from rerail.tools.logs.values import embedded, time_of

KEYS = ("messages", "conversations", "conversation")
_REMEMBERED = 500_000  # replies


class Conversations(Format):
    name = "conversations"

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def matches(self, record: Json) -> bool:
        return any(isinstance(embedded(record.get(key)), list) for key in KEYS)

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        turns = next(record[key] for key in KEYS if isinstance(embedded(record.get(key)), list))
        messages, tools = as_chat(record | {"messages": turns})
        id, model, time = id_of(record, "conversation_id"), model_of(record), time_of(record.get("timestamp"))
        history, fingerprint = History(tools=tools), 0
        is_request = bool(messages) and messages[-1]["role"] != "assistant"
        self.needs_order |= is_request
        for number, message in enumerate(messages, 1):
            is_reply, followed = message["role"] == "assistant", number < len(messages)
            fingerprint = hash((fingerprint, *texts_of(message)))
            if is_reply and (not is_request or self._is_new(fingerprint)):
                yield reply_of(message, line, history.context(), id=id, model=model, time=time, followed=followed)
            history.extend([message])
            if not is_reply and not followed:
                yield Reply(line, None, history.context(), id, model, time, only_asked=True)

    def _is_new(self, fingerprint: int) -> bool:
        """Whether a reply is met for the first time. In a log of requests, each repeats the replies before it."""
        if len(self._seen) >= _REMEMBERED:
            self._seen.clear()
        is_new = fingerprint not in self._seen
        self._seen.add(fingerprint)
        return is_new


class MessageLines(Format):
    """One conversation whose every message is a record."""

    name = "messages"
    needs_order = True

    def __init__(self) -> None:
        self._history = History()

    def matches(self, record: Json) -> bool:
        return "role" in record or ("from" in record and "value" in record)

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        for message in as_chat({"messages": [record]})[0]:
            if message["role"] == "assistant":
                context, time = self._history.context(), time_of(record.get("timestamp"))
                yield reply_of(message, line, context, id=id_of(record), model=model_of(record), time=time)
            elif message["role"] == "system":
                self._history = History()
            self._history.extend([message])
