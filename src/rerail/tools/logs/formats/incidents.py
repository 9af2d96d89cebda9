"""The guard's own incidents. Their excerpts are too short to detect again, so each finding stands as recorded."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import given
from rerail.tools.logs.formats.format import Format, id_of, model_of
from rerail.tools.logs.history import context_of
from rerail.tools.logs.reply import Failure, Reply
from rerail.tools.logs.values import count_of, time_of


class Incidents(Format):
    name, mark = "rerail incidents", "rerail_incident"

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        defaults = {"channel": "content", "onset": 0, "reason": "", "before": "", "after": ""}
        ours = {"line": line, "wasted_tokens": count_of(record.get("discarded_tokens")) or 0}
        yield Reply(
            line,
            (),
            context_of(record.get("request")),
            id_of(record),
            model_of(record),
            time_of(record.get("time")),
            Usage(count_of(record.get("prompt_tokens")), None, count_of(record.get("cached_tokens"))),
            recorded=msgspec.convert(defaults | given(**record) | ours, Failure),
        )
