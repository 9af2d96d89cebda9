"""Chat requests as the model's tokens."""

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.lab.model import Model
from rerail.tools.logs.values import embedded


def tokens_of(model: Model, request: Json, template: str | None = None) -> list[int]:
    """A model with no chat template gets the bare text."""
    messages = [_for_template(message) for message in request["messages"]]
    if not (template or model.tokenizer.chat_template):
        return model.encode("\n\n".join(message["content"] for message in messages))
    asking = messages[-1]["role"] != "assistant"
    return model.chat(messages, tools=request.get("tools"), chat_template=template, add_generation_prompt=asking)


def _for_template(message: Json) -> Json:
    """Templates take content as text, and a call's arguments as an object."""
    plain = message | {"content": text_of(message.get("content"))}
    if functions := [call.get("function", call) for call in message.get("tool_calls") or ()]:
        plain["tool_calls"] = [
            call | {"function": function | {"arguments": embedded(function.get("arguments") or {})}}
            for call, function in zip(message["tool_calls"], functions, strict=True)
        ]
    return plain
