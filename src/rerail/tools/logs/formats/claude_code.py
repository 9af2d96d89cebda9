"""Claude Code's stream-json and project transcripts, in which each block of a reply has a line of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from rerail.guard.wire.events import Call, End, Json, Text, Usage
from rerail.guard.wire.messages.reader import MessagesReader
from rerail.guard.wire.request import text_of
from rerail.tools.logs.apis import objects_in, read_events
from rerail.tools.logs.formats.format import Format
from rerail.tools.logs.formats.transcript import Transcript
from rerail.tools.logs.history import History, completed, from_messages_api
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.values import counts_in

_MARKS = {  # each type of record that matters, and a field that it has
    "assistant": "message",
    "user": "message",
    "result": "subtype",
    "system": "subtype",
    "stream_event": "event",
    "attachment": "attachment",
    "api-request-shape": "shape",
}
_OPEN_THREADS = 16


@dataclass
class _OpenReply:
    """A reply that may have more blocks to come."""

    transcript: Transcript
    id: object
    blocks: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)  # the messages since it began


class _Thread:
    """A session or one of its subagents, with a context of its own."""

    def __init__(self) -> None:
        self.history = History()
        self.open: _OpenReply | None = None
        self.has_replied = self.has_system = False

    def add(self, messages: list[Json]) -> None:
        (self.open.results if self.open else self.history).extend(messages)

    def add_block(self, record: Json, line: int) -> Iterator[Reply]:
        message = msgspec.convert(record["message"], Json)
        content = message.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else completed(content)
        whole = message | {"content": blocks, "usage": counts_in(message.get("usage"))}
        events = read_events(MessagesReader(), whole, whole=True)
        usage = next((event for event in events if isinstance(event, Usage)), Usage())
        if self.open and not _continues(self.open, message, blocks, usage):
            yield from self.flush()
        reply = self.open = self.open or _OpenReply(Transcript(line), message.get("id"))
        # Numbered apart, the blocks keep their own lines and onsets.
        for event in events:
            if isinstance(event, Text | Call):
                reply.transcript.add([replace(event, call=len(reply.blocks) + event.call)], line)
        reply.transcript.add([Text("")], line)  # a reply with no text is still one
        if message.get("stop_reason"):
            reply.transcript.add((event for event in events if not isinstance(event, Text | Call)), line)
        else:  # stream-json prints a block before the reply's end is known
            reply.transcript.add([Usage(usage.prompt, None, usage.cached)], line)
        reply.transcript.describe(message, record)
        reply.blocks += blocks
        self.has_replied = True

    def flush(self) -> Iterator[Reply]:
        reply, self.open = self.open, None
        if reply:
            yield from reply.transcript.replies(self.history.context())
            self.history.extend(from_messages_api([{"role": "assistant", "content": reply.blocks}])[0])
            self.history.extend(reply.results)


def _continues(reply: _OpenReply, message: Json, blocks: list[Json], usage: Usage) -> bool:
    """Whether the blocks belong to the open reply. A server may give several one id, so a tool's result parts them."""
    if reply.id is None or reply.id != message.get("id"):
        return False
    only_calls = all(block.get("type") == "tool_use" for block in blocks)
    is_parallel_call = only_calls and usage.prompt == reply.transcript.usage.prompt  # may follow its sibling's result
    return not reply.results or is_parallel_call


class ClaudeCode(Format):
    name = "Claude Code"
    agent_api = "/v1/messages"
    needs_order = True

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}  # in the order of their latest records

    def matches(self, record: Json) -> bool:
        return _MARKS.get(str(record.get("type"))) in record

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        agent = record.get("parent_tool_use_id") or record.get("agentId") or bool(record.get("isSidechain"))
        key = f"{record.get('sessionId') or record.get('session_id')} {agent}"
        thread = self._threads[key] = self._threads.pop(key) if key in self._threads else _Thread()
        if len(self._threads) > _OPEN_THREADS:
            yield from self._threads.pop(next(iter(self._threads))).flush()
        match record:
            case {"isApiErrorMessage": True} | {"message": {"model": "<synthetic>"}}:
                pass  # Claude Code's own words
            case {"type": "assistant"}:
                yield from thread.add_block(record, line)
            case {"type": "user", "message": message}:
                thread.add(from_messages_api([msgspec.convert(message, Json) | {"role": "user"}])[0])
            case {"type": "attachment", "rendered": [*parts]}:
                thread.add([{"role": "user", "content": text_of([p.get("content") for p in objects_in(parts)])}])
            case {"type": "api-request-shape", "shape": dict(shape)} if not thread.has_system:
                system, tools = from_messages_api([], shape.get("system"), shape.get("tools"))
                thread.add(system)
                thread.history.set_tools(tools)
                thread.has_system = True
            case {"type": "stream_event", "event": {"type": "message_delta"} as event} if thread.open:
                thread.open.transcript.add(read_events(MessagesReader(), event, whole=False), line)
            case {"type": "system", "subtype": "compact_boundary"}:
                yield from thread.flush()
                thread.history.compact()
                thread.has_system = False
            case {"type": "result"}:
                yield from self._result(thread, record, line)

    def close(self) -> Iterator[Reply]:
        for thread in self._threads.values():
            yield from thread.flush()

    def _result(self, thread: _Thread, record: Json, line: int) -> Iterator[Reply]:
        """Ends a turn. The result repeats the last reply, but under `--output-format json` it is all there is."""
        has_others = any(other.has_replied for other in self._threads.values() if other is thread or other.open)
        if not has_others and record.get("result") and not record.get("is_error"):
            yield from thread.add_block({"message": {"id": record.get("uuid"), "content": record["result"]}}, line)
        elif not has_others and record.get("num_turns") != 0:  # which a command such as /cost has
            yield Reply(line, None)
        if thread.open and (reason := record.get("stop_reason")):
            thread.open.transcript.add([End("length" if reason == "max_tokens" else "stop")], line)
        yield from thread.flush()
        thread.has_replied = False
