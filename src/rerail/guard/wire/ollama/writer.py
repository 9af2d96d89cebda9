"""Writes the lines of Ollama's API, and folds them into whole replies."""

import contextlib
import json
from datetime import UTC, datetime

from rerail.guard.wire.codec import Writer, merge
from rerail.guard.wire.events import Call, Fail, Finish, Json, Text
from rerail.guard.wire.framing import json_line, objects
from rerail.guard.wire.logprobs import token_entries
from rerail.guard.wire.ollama.request import API_CHAT
from rerail.guard.wire.request import ClientRequest, given


class OllamaWriter(Writer):
    content_type = "application/x-ndjson"

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._calls: dict[int, tuple[Call, list[str]]] = {}  # this API has only whole calls
        self._began = datetime.now(UTC)

    def _line(self, content: str = "", thinking: str | None = None, calls: object = None, **fields: object) -> bytes:
        line: Json = {"model": self.request.model, "created_at": datetime.now(UTC).isoformat()}
        if self.request.path == API_CHAT:
            line["message"] = given(role="assistant", content=content, thinking=thinking, tool_calls=calls)
        else:
            line |= given(response=content, thinking=thinking)
        return json_line(line | {"done": False} | given(**fields))

    def text(self, text: Text) -> bytes:
        if text.channel == "tool_args":
            if text.call in self._calls:
                self._calls[text.call][1].append(text.text)
            return b""
        logprobs = token_entries(text.logprobs) or None
        if text.channel == "reasoning":
            return self._line(thinking=text.text, logprobs=logprobs)
        return self._line(text.text, logprobs=logprobs)

    def call(self, call: Call) -> bytes:
        self._calls[call.call] = call, []
        return b""

    def ping(self) -> bytes:
        return self._line()

    def finish(self, finish: Finish) -> bytes:
        calls = []
        for call, pieces in self._calls.values():
            with contextlib.suppress(ValueError):  # a call that met the token limit
                function = {
                    "index": call.call,
                    "name": call.name,
                    "arguments": json.loads("".join(pieces) or "{}"),
                }
                calls.append(given(id=call.id or None, function=function))
        nanoseconds = int((datetime.now(UTC) - self._began).total_seconds() * 1e9)
        return (self._line(calls=calls) if calls else b"") + self._line(
            done=True,
            done_reason="length" if self.ends[-1].cut_short else "stop",
            total_duration=nanoseconds,
            prompt_eval_count=finish.usage.prompt,
            eval_count=finish.usage.completion,
            eval_duration=nanoseconds,
            rerail=finish.note,
        )

    @staticmethod
    def error(fail: Fail) -> Json:
        return given(error=fail.message, rerail=fail.note)

    def fail(self, fail: Fail) -> bytes:
        return json_line(self.error(fail))

    def fold(self, stream: bytes) -> Json:
        whole: Json = {}
        for line in objects(stream, json_lines=True):
            merge(whole, line, ("content", "thinking", "response", "tool_calls", "logprobs"))
        return whole
