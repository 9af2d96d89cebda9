"""Open WebUI's exported chats. A chat is a tree, so a reply that was regenerated is still in it."""

import re
from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.tools.logs.apis import objects_in
from rerail.tools.logs.formats.format import Format, model_of, object_at, usage_of
from rerail.tools.logs.history import MAX_MESSAGES, History
from rerail.tools.logs.reply import Reply, reply_of
from rerail.tools.logs.values import embedded, time_of

# The page folds reasoning and the results of tools into the content.
_FOLDED = re.compile(r'<details type="(\w+)"[^>]*>\s*(?:<summary>[^<]*</summary>)?(.*?)(?:</details>\s*|\Z)', re.DOTALL)
_QUOTE_MARK = re.compile(r"^(?:>|&gt;) ?", re.MULTILINE)


class OpenWebUi(Format):
    name = "Open WebUI"

    def matches(self, record: Json) -> bool:
        return ("chat" in record or "history" in record) and isinstance(_history(record).get("messages"), dict)

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        nodes = msgspec.convert(_history(record)["messages"], dict[str, Json])
        history, latest = History(), ""
        for id, node in nodes.items():
            if text_of(node.get("parentId")) != latest:
                history = History(map(_as_chat, _ancestors(node, nodes)))
            message, latest = _as_chat(node), id
            if message["role"] == "assistant":
                reply = reply_of(message, line, history.context(), id=id, model=model_of(node))
                reply.time, reply.followed = time_of(node.get("timestamp")), bool(node.get("childrenIds"))
                reply.usage = usage_of(object_at(node, "usage"), "prompt_tokens", "completion_tokens")
                reply.may_be_empty = bool(node.get("files")) or 'type="tool_calls"' in text_of(node.get("content"))
                if node.get("error") or node.get("done") is False:
                    reply.passages, reply.gap = (reply.passages, "unfinished") if reply.passages else (None, "missing")
                yield reply
            history.extend([message])


def _history(record: Json) -> Json:
    return object_at({"chat": embedded(record.get("chat")) or record}, "chat", "history")


def _ancestors(node: Json, nodes: dict[str, Json]) -> list[Json]:
    found: dict[str, Json] = {}
    while (parent := text_of(node.get("parentId"))) in nodes and parent not in found and len(found) < MAX_MESSAGES:
        node = found[parent] = nodes[parent]
    return [*reversed(found.values())]


def _as_chat(node: Json) -> Json:
    content = text_of(node.get("content"))
    thoughts = [_QUOTE_MARK.sub("", text.strip()) for kind, text in _FOLDED.findall(content) if kind == "reasoning"]
    if not content:  # newer releases keep the text as Responses items
        items = objects_in(node.get("output"))
        content = text_of([item.get("content") for item in items if item.get("type") == "message"])
        thoughts = [text_of(item.get("content")) for item in items if item.get("type") == "reasoning"]
    role = msgspec.convert(node.get("role") or "user", str)
    return {"role": role, "content": _FOLDED.sub("", content), "reasoning_content": text_of(thoughts)}
