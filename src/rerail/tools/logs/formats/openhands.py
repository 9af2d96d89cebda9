"""OpenHands: the trajectories of version 0, and the events of its SDK.

A reply is one action of the agent, or all the calls of one response. Where each event is a file of its own, it is
judged without its prompt.
"""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import function_call, text_of
from rerail.tools.logs.formats.format import Format, id_of, model_of, object_at, usage_of
from rerail.tools.logs.history import History, chat_message
from rerail.tools.logs.reply import Reply, ending_of, reply_of
from rerail.tools.logs.values import time_of

_NOT_THE_MODELS = ("change_agent_state", "recall", "condensation", "null")  # actions


class OpenHandsTrajectory(Format):
    """A reply is an action of the agent. Each call of one response is an action, and each holds the whole response."""

    name = "OpenHands"
    needs_order = True

    def __init__(self) -> None:
        self._history = History()
        self._last_response: Json = {}

    def matches(self, record: Json) -> bool:
        is_event = "action" in record or "observation" in record
        return is_event and "kind" not in record and record.get("source") in ("agent", "user", "environment")

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        action, arguments = record.get("action"), object_at(record, "args")
        if action is None:
            if result := text_of(record.get("content")):
                self._history.extend([{"role": "tool", "content": result}])
        elif action == "system":
            self._history = History([{"role": "system", "content": text_of(arguments.get("content"))}])
        elif record["source"] == "agent" and action not in _NOT_THE_MODELS:
            yield from self._reply(record, arguments, line)
        elif action == "message":
            self._history.extend([{"role": "user", "content": text_of(arguments.get("content"))}])

    def _reply(self, record: Json, arguments: Json, line: int) -> Iterator[Reply]:
        response = object_at(record, "tool_call_metadata", "model_response")
        if response and response == self._last_response:
            return
        self._last_response = response
        choice, *_ = msgspec.convert(response.get("choices") or [{}], list[Json])
        said = object_at(choice, "message") or _said_in(str(record["action"]), arguments)
        message = chat_message(said | {"role": "assistant"})
        yield reply_of(
            message,
            line,
            self._history.context(),
            id=id_of(record),
            model=model_of(response),
            time=time_of(record.get("timestamp")),
            usage=usage_of(object_at(response, "usage"), "prompt_tokens", "completion_tokens"),
            ending=ending_of(choice.get("finish_reason")),
        )
        self._history.extend([message])


def _said_in(action: str, arguments: Json) -> Json:
    """Rebuilds the message of an action that lacks its response."""
    if action == "message":
        return {"content": arguments.get("content")}
    rest = msgspec.json.encode({name: value for name, value in arguments.items() if name != "thought"}).decode()
    return {"content": arguments.get("thought"), "tool_calls": [function_call("", action, rest)]}


class OpenHandsEvents(Format):
    """A reply is a message of the agent, or the actions that share a response's id."""

    name = "OpenHands SDK"
    needs_order = True

    def __init__(self) -> None:
        self._history = History()
        self._open: tuple[Json, Json, int] | None = None  # a message, its first event and that event's line

    def matches(self, record: Json) -> bool:
        return isinstance(record.get("kind"), str) and "source" in record and "timestamp" in record

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        if record["kind"] == "ActionEvent" and record["source"] == "agent":
            yield from self._action(record, line)
            return
        yield from self.close()
        match record:
            case {"kind": "MessageEvent", "source": "agent"}:
                self._open = chat_message(object_at(record, "llm_message")), record, line
            case {"kind": "MessageEvent"}:
                self._history.extend([chat_message(object_at(record, "llm_message"))])
            case {"kind": "SystemPromptEvent"}:
                self._history = History([{"role": "system", "content": text_of(record.get("system_prompt"))}])
            case {"tool_call_id": id}:
                result = text_of(object_at(record, "observation").get("content") or record.get("error"))
                self._history.extend([{"role": "tool", "tool_call_id": id, "content": result}])

    def _action(self, record: Json, line: int) -> Iterator[Reply]:
        call = object_at(record, "tool_call")
        call = {"id": call.get("id"), "function": object_at(call, "function") or call}
        match self._open:
            case {"tool_calls": list(calls)}, first, _ if first.get("llm_response_id") == record.get("llm_response_id"):
                calls.append(call)
            case _:
                yield from self.close()
                said = {"content": text_of(record.get("thought")), "reasoning_content": record.get("reasoning_content")}
                self._open = {"role": "assistant", **said, "tool_calls": [call]}, record, line

    def close(self) -> Iterator[Reply]:
        if self._open:
            (message, event, line), self._open = self._open, None
            time = time_of(event.get("timestamp"))
            yield reply_of(message, line, self._history.context(), id=id_of(event, "llm_response_id"), time=time)
            self._history.extend([message])
