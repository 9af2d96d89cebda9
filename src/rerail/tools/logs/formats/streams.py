"""Captured event streams of any API, one after another. Those of Chat Completions may also be interleaved."""

from collections.abc import Iterator

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json, Text
from rerail.guard.wire.framing import Reader
from rerail.guard.wire.request import CHAT
from rerail.tools.logs.apis import api_of_reply, is_chunk, objects_in, read_events
from rerail.tools.logs.formats.format import Format
from rerail.tools.logs.formats.transcript import Transcript
from rerail.tools.logs.history import Context
from rerail.tools.logs.reply import Reply

DONE: Json = {"data": "[DONE]"}
_OPENINGS = ("message_start", "response.created")
_OPEN_STREAMS = 1024


class Streams(Format):
    name = "event stream"
    needs_order = True

    def __init__(self) -> None:
        self._open: dict[str, tuple[Reader, Transcript]] = {}  # the one last heard from is last

    def matches(self, record: Json) -> bool:
        chunk = _as_openai(record)
        stream_is_open = bool(self._open) and _stream_of(chunk) in self._open
        return record is DONE or (is_chunk(chunk, stream_is_open=stream_is_open) and bool(api_of_reply(chunk)))

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        if record is DONE:
            yield from self._end(next(reversed(self._open), ""))
            return
        key = _stream_of(record := _as_openai(record))
        if record.get("type") in _OPENINGS:
            yield from self._end(key)
        reader, transcript = self._open.get(key) or (CODECS[api_of_reply(record)].reader(), Transcript(line))
        events = read_events(reader, record, whole=False)
        ended = {index for index, choice in transcript.collector.choices.items() if choice.ending}
        if any(isinstance(event, Text) and event.choice in ended for event in events):
            yield from self._end(key)  # some servers give every stream the same id, or none
            transcript = Transcript(line)
        self._open.pop(key, None)
        self._open[key] = reader, transcript
        transcript.add(events, line)
        transcript.describe(*objects_in([record.get("message"), record.get("response"), record]))
        if transcript.collector.done:
            yield from self._end(key)
        elif len(self._open) > _OPEN_STREAMS:
            yield from self._end(next(iter(self._open)))

    def close(self) -> Iterator[Reply]:
        for key in list(self._open):
            yield from self._end(key)

    def _end(self, key: str) -> Iterator[Reply]:
        if stream := self._open.pop(key, None):
            collector = stream[1].collector
            for reply in stream[1].replies(Context()):
                if reply.passages is not None and (collector.error or not (reply.ending or collector.done)):
                    reply.gap = "unfinished"
                yield reply


def _stream_of(chunk: Json) -> str:
    api = api_of_reply(chunk)
    return f"{api} {chunk.get('id')}" if api == CHAT else api


def _as_openai(record: Json) -> Json:
    """Turns a chunk of llama.cpp's own `/completion` into one of Chat Completions, and leaves any other alone."""
    if "content" not in record or not isinstance(record.get("stop"), bool):
        return record
    ending = ("length" if record.get("stop_type") == "limit" else "stop") if record["stop"] else None
    return record | {"choices": [{"delta": {"content": record["content"]}, "finish_reason": ending}]}
