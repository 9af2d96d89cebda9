"""What SGLang logs with `--log-requests`."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.logs.formats.format import Format, id_of
from rerail.tools.logs.history import rendered_context
from rerail.tools.logs.reply import Passage, Reply, ending_of
from rerail.tools.logs.values import count_of, time_of

_END = 1024  # characters; by default, SGLang logs that many from each end of a longer text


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
        id, text = id_of(meta | record, "rid"), text_of(out)
        if str(id).startswith("HEALTH_CHECK") or "embedding" in out:
            return
        is_shortened = len(text) == 2 * _END + 3 and text[_END:-_END] == "..."
        texts = [text[:_END], text[-_END:]] if is_shortened else [text]
        yield Reply(
            line,
            [Passage("content", text, line) for text in texts] if "text" in out else None,
            rendered_context(text_of(record.get("obj"))),
            id,
            time=time_of(record.get("timestamp")),
            usage=Usage(*(count_of(meta.get(f"{name}_tokens")) for name in ("prompt", "completion", "cached"))),
            ending=ending_of(ending.get("type")),
            gap="shortened" if is_shortened else "",
            may_be_empty=isinstance(ending.get("matched"), str),  # a stop string
            unparsed=True,
        )
