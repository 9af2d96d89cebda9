"""The events of any API, gathered into replies."""

from collections.abc import Iterable, Iterator

import msgspec

from rerail.guard.wire.events import Call, Done, End, Event, Json, Text, Usage
from rerail.tools.logs.formats.format import id_of, model_of
from rerail.tools.logs.history import Context
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.values import count_of, time_of

_TIMES = ("timestamp", "created", "created_at", "startTime", "time")


class Transcript:
    def __init__(self, line: int) -> None:
        self.usage = Usage()
        self.done = False
        self.endings: dict[int, str] = {}  # by choice
        self._reply = Reply(line, ())
        self._texts: dict[int, dict[tuple[str, int], tuple[int, list[str]]]] = {}  # by choice, then channel and call

    def describe(self, *records: Json) -> None:
        """Takes the id, the model and the time from the first record that has each."""
        reply = self._reply
        for record in records:
            reply.id = id_of(record, "custom_id") if reply.id is None else reply.id
            reply.model = reply.model or model_of(record)
            reply.time = reply.time or next(filter(None, (time_of(record[k]) for k in _TIMES if k in record)), None)

    def add(self, events: Iterable[Event], line: int) -> None:
        for event in events:
            if isinstance(event, Text):
                if not isinstance(event.text, str):
                    raise msgspec.ValidationError("Expected text")
                texts = self._texts.setdefault(event.choice, {})
                if event.text:
                    texts.setdefault((event.channel, event.call), (line, []))[1].append(event.text)
            elif isinstance(event, Call):
                self._texts.setdefault(event.choice, {})
            elif isinstance(event, End):
                self.endings[event.choice] = event.reason
            elif isinstance(event, Usage):
                counts = zip(msgspec.structs.astuple(event), msgspec.structs.astuple(self.usage), strict=True)
                self.usage = Usage(*(known if new is None else count_of(new) for new, known in counts))
            elif isinstance(event, Done):
                self.done = True

    def replies(self, context: Context) -> Iterator[Reply]:
        choices = sorted(self._texts.keys() | self.endings.keys())
        usage = self.usage if len(choices) == 1 else msgspec.structs.replace(self.usage, completion=None)
        reply = msgspec.structs.replace(self._reply, context=context, usage=usage)
        for choice in choices:
            texts = self._texts.get(choice, {}).items()
            passages = [Passage(channel, "".join(pieces), line) for (channel, _), (line, pieces) in texts]
            truncated = self.endings[choice] == "length" if choice in self.endings else None
            yield msgspec.structs.replace(reply, passages=passages, truncated=truncated)
        if not choices:
            yield msgspec.structs.replace(reply, passages=None)
