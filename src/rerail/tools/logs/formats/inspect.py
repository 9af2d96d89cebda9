"""A sample of Inspect, from an `.eval` archive or a JSON log. Its events repeat its messages, and are not read."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import function_call, text_of
from rerail.tools.logs.apis import objects_in
from rerail.tools.logs.formats.format import Format, id_of, model_of, object_at, usage_of
from rerail.tools.logs.history import History, chat_message
from rerail.tools.logs.reply import Reply, ending_of, reply_of


class Inspect(Format):
    name = "Inspect"

    def matches(self, record: Json) -> bool:
        return "epoch" in record and "messages" in record and isinstance(record.get("output"), dict)

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        output, id, history = record["output"], id_of(record), History()
        choices = msgspec.convert(output.get("choices") or [], list[Json])
        finals = [_as_chat(object_at(choice, "message")) for choice in choices]
        turns = [(_as_chat(turn), turn) for turn in msgspec.convert(record["messages"], list[Json])]
        last = next((at for at in reversed(range(len(turns))) if turns[at][0] in finals), None)
        context = None
        for at, (message, turn) in enumerate(turns):
            if at == last:
                context = history.context()
            elif message["role"] == "assistant" and turn.get("source") != "input":  # which an example has
                yield reply_of(message, line, history.context(), id=id, model=model_of(turn, output), followed=True)
            history.extend([message])
        context = context or history.context()
        usage = usage_of(object_at(output, "usage"), "input_tokens", "output_tokens")
        for sample, (message, choice) in enumerate(zip(finals, choices, strict=True)):
            reply = reply_of(message, line, context, id=id, model=model_of(output), usage=usage)
            reply.ending, reply.sample = ending_of(choice.get("stop_reason")), sample if finals[1:] else None
            yield reply
        if record.get("error") or not finals:
            yield Reply(line, None, context, id)


def _as_chat(turn: Json) -> Json:
    parts = objects_in(turn.get("content"))
    calls = [
        function_call(
            text_of(c.get("id")), text_of(c.get("function")), msgspec.json.encode(c.get("arguments")).decode()
        )
        for c in objects_in(turn.get("tool_calls"))
    ]
    said = {
        "content": text_of(turn.get("content")),
        "reasoning_content": text_of([part.get("reasoning") for part in parts if not part.get("redacted")]),
    }
    return chat_message(
        {"role": turn.get("role"), **said, "tool_calls": calls, "tool_call_id": turn.get("tool_call_id")}
    )
