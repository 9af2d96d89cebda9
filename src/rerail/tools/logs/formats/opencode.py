"""What `opencode export` writes: a session whose messages each have their `info` and their `parts`."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import function_call, text_of
from rerail.tools.logs.apis import objects_in
from rerail.tools.logs.formats.format import Format, id_of, object_at
from rerail.tools.logs.history import History
from rerail.tools.logs.reply import Reply, ending_of, reply_of
from rerail.tools.logs.values import count_of, time_of


class OpenCode(Format):
    name = "OpenCode"

    def matches(self, record: Json) -> bool:
        return "info" in record and any("parts" in message for message in objects_in(record.get("messages")))

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        history = History()
        for entry in msgspec.convert(record["messages"], list[Json]):
            info, parts = object_at(entry, "info"), msgspec.convert(entry.get("parts"), list[Json])
            message, results = _as_chat(msgspec.convert(info.get("role"), str), parts)
            if message["role"] == "assistant":
                reply = reply_of(message, line, history.context(), id=id_of(info), usage=_usage(info))
                reply.model, reply.ending = text_of(info.get("modelID")), ending_of(info.get("finish"))
                reply.time = time_of(object_at(info, "time").get("created"))
                if info.get("error"):
                    reply.passages, reply.gap = (reply.passages, "unfinished") if reply.passages else (None, "missing")
                yield reply
            history.extend([message, *results])


def _as_chat(role: str, parts: list[Json]) -> tuple[Json, list[Json]]:
    """Gives the message, and the results of its calls."""
    content, reasoning = (text_of([p for p in parts if p.get("type") == kind]) for kind in ("text", "reasoning"))
    calls, results = [], []
    for part in parts:
        if part.get("type") == "tool":
            id, state = text_of(part.get("callID")), object_at(part, "state")
            calls.append(function_call(id, text_of(part.get("tool")), msgspec.json.encode(state.get("input")).decode()))
            result = text_of(state.get("output") or state.get("error"))
            results.append({"role": "tool", "tool_call_id": id, "content": result})
    return {"role": role, "content": content, "reasoning_content": reasoning, "tool_calls": calls}, results


def _usage(info: Json) -> Usage:
    """OpenCode counts cached and reasoning tokens apart from the others."""
    counts = object_at(info, "tokens") | object_at(info, "tokens", "cache")
    fresh, read, written, said, thought = (
        count_of(counts.get(name)) or 0 for name in ("input", "read", "write", "output", "reasoning")
    )
    return Usage(fresh + read + written, said + thought, read) if fresh + read else Usage()
