"""What SGLang logs with `--log-requests`."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.logs.formats.format import Format, id_of
from rerail.tools.logs.history import context_of
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.values import count_of, time_of


class SglangRequests(Format):
    name = "SGLang requests"

    def matches(self, record: Json) -> bool:
        return str(record.get("event")).startswith("request.")

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        if record["event"] != "request.finished":
            return
        out = msgspec.convert(record.get("out"), Json)
        meta = msgspec.convert(out.get("meta_info") or {}, Json)
        ending = msgspec.convert(meta.get("finish_reason") or {}, Json)
        yield Reply(
            line,
            [Passage("content", text_of(out), line)] if "text" in out else None,
            context_of(text_of(record.get("obj"))),
            id_of(meta | record, "rid"),
            time=time_of(record.get("timestamp")),
            usage=Usage(*(count_of(meta.get(f"{name}_tokens")) for name in ("prompt", "completion", "cached"))),
            truncated=ending.get("type") == "length" if ending else None,
        )
