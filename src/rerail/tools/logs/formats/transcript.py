"""The events of any API, gathered into replies."""

from collections.abc import Iterable, Iterator

import msgspec

from rerail.guard.masking import masked
from rerail.guard.wire.collector import ReplyCollector
from rerail.guard.wire.events import Channel, Event, Json, Opaque, Text, Usage
from rerail.tools.logs.formats.format import id_of, model_of, object_at
from rerail.tools.logs.history import Context
from rerail.tools.logs.reply import Failure, Passage, Reply, ending_of
from rerail.tools.logs.values import count_of, time_of

_TIMES = ("timestamp", "created", "created_at", "startTime", "time")


class Transcript:
    def __init__(self, line: int) -> None:
        self.collector = ReplyCollector()
        self._reply = Reply(line, ())
        self._lines: dict[tuple[int, Channel, int], int] = {}  # where each text begins, by choice, channel and call

    @property
    def usage(self) -> Usage:
        return Usage(*map(count_of, msgspec.structs.astuple(self.collector.counter.usage)))

    def describe(self, *records: Json) -> None:
        """Takes the id, the model, the time and a guard's note from the first record that has each."""
        reply = self._reply
        for record in records:
            reply.id = id_of(record, "custom_id") if reply.id is None else reply.id
            reply.model = reply.model or model_of(record)
            reply.time = reply.time or next(filter(None, (time_of(record[k]) for k in _TIMES if k in record)), None)
            match note := object_at(record, "rerail"):
                case {"kind": str(kind), "action": str(action)}:
                    reason = masked(f"{action} by the guard: {note.get('reason') or kind}")
                    wasted = count_of(note.get("discarded_tokens")) or 0
                    reply.reported = Failure(reply.line, "content", kind, 0, reason, wasted_tokens=wasted)

    def add(self, events: Iterable[Event], line: int) -> None:
        for event in events:
            if isinstance(event, Text) and msgspec.convert(event.text, str):
                self._lines.setdefault((event.choice, event.channel, event.call), line)
            self._reply.may_be_empty |= isinstance(event, Opaque)
            self.collector.add([event])

    def replies(self, context: Context) -> Iterator[Reply]:
        choices = self.collector.choices
        usage = self.usage if len(choices) == 1 else msgspec.structs.replace(self.usage, completion=None)
        reply = msgspec.structs.replace(self._reply, context=context, usage=usage)
        for index, choice in sorted(choices.items()):
            passages = [
                Passage(
                    channel,
                    choice.text(channel, call),
                    self._lines[index, channel, call],
                    tool=choice.names.get(call, ""),
                )
                for channel, call in choice.pieces
            ]
            yield msgspec.structs.replace(
                reply,
                passages=passages,
                ending=ending_of(choice.ending),
                sample=index if len(choices) > 1 else None,
                may_be_empty=reply.may_be_empty or bool(choice.names),
            )
        if not choices:
            yield msgspec.structs.replace(reply, passages=None)
