"""Captured event streams of any API, one after another. Those of Chat Completions may also be interleaved."""

from collections.abc import Iterator, Sequence

import msgspec

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Event, Json, Text
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.request import CHAT
from rerail.tools.logs.formats.format import Format
from rerail.tools.logs.formats.transcript import Transcript
from rerail.tools.logs.history import Context
from rerail.tools.logs.reply import Reply

DONE: Json = {"data": "[DONE]"}
_MESSAGES_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")
_OPENINGS = ("message_start", "response.created")
_OPEN_STREAMS = 1024


class Streams(Format):
    name = "event stream"
    needs_order = True

    def __init__(self) -> None:
        self._open: dict[str, tuple[Reader, Transcript]] = {}  # the one last heard from is last

    def knows(self, record: Json) -> bool:
        return record is DONE or self._api_of(_as_openai(record)) is not None

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        record = _as_openai(record)
        if (api := self._api_of(record)) is None:
            yield from self._end(next(reversed(self._open), ""))
            return
        key = f"{api} {record.get('id')}" if api == CHAT else api
        payload = msgspec.json.encode(record)
        if record.get("type") in _OPENINGS:
            yield from self._end(key)
        reader, transcript = self._open.get(key) or (CODECS[api].reader(), Transcript(line))
        events = reader.parse(b"", payload).events
        if _begin_another(events, transcript):
            yield from self._end(key)
            transcript = Transcript(line)
        self._open.pop(key, None)
        self._open[key] = reader, transcript
        transcript.add(events, line)
        transcript.describe(*(r for r in (record.get("message"), record.get("response"), record) if type(r) is dict))
        if transcript.done:
            yield from self._end(key)
        elif len(self._open) > _OPEN_STREAMS:
            yield from self._end(next(iter(self._open)))

    def close(self) -> Iterator[Reply]:
        for key in list(self._open):
            yield from self._end(key)

    def _end(self, key: str) -> Iterator[Reply]:
        if stream := self._open.pop(key, None):
            yield from stream[1].replies(Context())

    def _api_of(self, record: Json) -> str | None:
        kind, choices = str(record.get("type")), record.get("choices")
        if kind.startswith(_MESSAGES_EVENTS):
            return "/v1/messages"
        if kind.startswith("response."):
            return "/v1/responses"
        if record.get("done") is False or (record.get("done") is True and "/api/chat" in self._open):
            return "/api/chat" if "message" in record or "response" in record else None
        if not isinstance(choices, list):
            return None
        choice = choices[0] if choices and isinstance(choices[0], dict) else {}
        if "text" in choice:  # a completion's last chunk looks just like a whole one
            is_chunk = choice.get("finish_reason", "") is None or f"{CHAT} {record.get('id')}" in self._open
            return CHAT if is_chunk else None
        return CHAT if ("delta" in choice and "message" not in choice) or (not choices and "usage" in record) else None


def _as_openai(record: Json) -> Json:
    """llama.cpp's own `/completion` differs only in its names."""
    if "content" not in record or not isinstance(record.get("stop"), bool):
        return record
    ending = ("length" if record.get("stop_type") == "limit" else "stop") if record["stop"] else None
    return record | {"choices": [{"delta": {"content": record["content"]}, "finish_reason": ending}]}


def _begin_another(events: Sequence[Event], transcript: Transcript) -> bool:
    """Some servers give every stream the same id, or none."""
    return any(isinstance(event, Text) and event.choice in transcript.endings for event in events)
