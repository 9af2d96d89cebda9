"""What `promptfoo eval --output` writes: one JSON document, or a result a line."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.tools.logs.formats.format import Format, id_of, object_at, usage_of
from rerail.tools.logs.history import context_of
from rerail.tools.logs.reply import Passage, Reply, ending_of
from rerail.tools.logs.values import embedded


class Promptfoo(Format):
    name = "promptfoo"

    def matches(self, record: Json) -> bool:
        return "promptIdx" in record or {"version", "results"} <= object_at(record, "results").keys()

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        for result in msgspec.convert(object_at(record, "results").get("results", [record]), list[Json]):
            response, provider = object_at(result, "response"), object_at(result, "provider")
            yield Reply(
                line,
                _passages(response.get("output"), line),
                context_of(embedded(object_at(result, "prompt").get("raw"))),
                id_of(result),
                text_of(provider.get("label") or provider.get("id")),
                usage=usage_of(object_at(response, "tokenUsage"), "prompt", "completion"),
                ending=ending_of(response.get("finishReason")),
            )


def _passages(output: object, line: int) -> list[Passage] | None:
    if output is None:
        return None
    if isinstance(output, str):
        return [Passage("content", output, line)]
    return [Passage("tool_args", msgspec.json.encode(output).decode(), line)]  # calls, or JSON that it has parsed
