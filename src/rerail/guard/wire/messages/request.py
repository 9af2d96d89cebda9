"""A Messages request as a chat request."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import (
    CHAT,
    Dialect,
    Request,
    Thinking,
    Translation,
    function_call,
    given,
    image_part,
    schema_format,
    text_of,
)

_SAME_IN_CHAT = ("model", "max_tokens", "min_tokens", "temperature", "top_p", "top_k", "cache_salt", "vllm_xargs")
_KNOWN_BLOCKS = {"text", "image", "thinking", "redacted_thinking", "tool_use", "tool_result", "tool_reference"}


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    source: Any = None  # of an image
    id: str = ""  # these three are of a call
    name: str = ""
    input: Any = None
    tool_use_id: str = ""  # these two are of its result
    content: "str | list[_Block] | Json | None" = None
    tool_name: str = ""  # of a reference, which a search for tools returns


class _Message(Struct):
    role: str
    content: str | list[_Block]


class _Tool(Struct):
    name: str = ""
    description: str | None = None
    input_schema: Any = None  # a hosted tool has none
    strict: bool | None = None
    defer_loading: bool | None = None


class _ToolChoice(Struct):
    type: str = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: str | None = None
    budget_tokens: int | None = None


class _OutputConfig(Struct):
    format: Json | None = None
    effort: str | None = None


class _Request(Struct):
    messages: list[_Message]
    system: str | list[_Block] | None = None
    stop_sequences: list[str] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    thinking: _Thinking | None = None
    output_config: _OutputConfig | None = None
    output_format: Json | None = None
    chat_template_kwargs: Json | None = None


def to_chat(body: Json, dialect: Dialect) -> Translation:
    request = msgspec.convert(body, _Request)
    thinking, output = request.thinking or _Thinking(), request.output_config or _OutputConfig()
    chat = {key: body[key] for key in _SAME_IN_CHAT if key in body} | given(stop=request.stop_sequences or None)
    chat |= _tools(request, dialect) | dialect.thinking(Thinking(thinking.type, thinking.budget_tokens, output.effort))
    if request.chat_template_kwargs:
        chat["chat_template_kwargs"] = chat.get("chat_template_kwargs", {}) | request.chat_template_kwargs
    if schema := (output.format or request.output_format or {}).get("schema"):
        chat["response_format"] = schema_format(schema)

    system = _system(_blocks(request.system), dialect)
    messages = chat["messages"] = [{"role": "system", "content": system}] if system else []
    complete = True
    for message in request.messages:
        blocks = _blocks(message.content)
        complete = complete and all(map(_is_known, blocks))
        messages += [_reply(blocks, dialect)] if message.role == "assistant" else _user_turn(blocks, dialect)
    return Translation(Request(CHAT, chat), complete)


def _blocks(content: str | list[_Block] | Json | None) -> list[_Block]:
    if isinstance(content, str):
        return [_Block("text", content)]
    return content if isinstance(content, list) else []


def _is_known(block: _Block) -> bool:
    return block.type in _KNOWN_BLOCKS and all(map(_is_known, _blocks(block.content)))


def _system(blocks: list[_Block], dialect: Dialect) -> str:
    if dialect.drops_billing_header:
        blocks = [block for block in blocks if not block.text.startswith("x-anthropic-billing-header")]
    return dialect.system_separator.join(block.text for block in blocks if block.text)


def _reply(blocks: list[_Block], dialect: Dialect) -> Json:
    calls = [function_call(b.id, b.name, encode(b.input or {}).decode()) for b in blocks if b.type == "tool_use"]
    return given(
        role="assistant",
        content=_content([_part(block) for block in blocks if block.text], dialect),
        reasoning_content="".join(block.thinking for block in blocks) or None,
        tool_calls=calls or None,
    )


def _user_turn(blocks: list[_Block], dialect: Dialect) -> Iterator[Json]:
    """Also for a system entry among the messages, which many chat templates refuse under that role."""
    said = []
    for block in blocks:
        if block.type == "tool_result":
            parts = _blocks(block.content)
            said += [_part(part) for part in parts if part.type == "image"]  # a tool's message holds no images
            yield {"role": "tool", "tool_call_id": block.tool_use_id, "content": _result(parts, dialect)}
        elif block.type in ("text", "image"):
            said.append(_part(block))
    if said:
        yield {"role": "user", "content": _content(said, dialect)}


def _result(parts: list[_Block], dialect: Dialect) -> str | list[Json]:
    references = [{"type": "tool_reference", "name": part.tool_name} for part in parts if part.tool_name]
    if references and dialect.keeps_blocks:
        return references + [_part(part) for part in parts if part.text]
    return text_of([part.tool_name or part.text for part in parts])


def _content(parts: list[Json], dialect: Dialect) -> str | list[Json]:
    only_text = all(part["type"] == "text" for part in parts)
    return text_of(parts) if only_text and (len(parts) < 2 or not dialect.keeps_blocks) else parts


def _part(block: _Block) -> Json:
    if block.type != "image":
        return {"type": "text", "text": block.text}
    source = msgspec.convert(block.source, dict[str, Any])
    return image_part(source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}")


def _tools(request: _Request, dialect: Dialect) -> Json:
    tools = [
        given(
            type="function",
            function=given(name=t.name, description=t.description, parameters=t.input_schema, strict=t.strict),
            defer_loading=t.defer_loading if dialect.keeps_blocks else None,
        )
        for t in request.tools or ()
        if t.input_schema is not None
    ]
    if not tools:
        return {}
    choice = request.tool_choice or _ToolChoice()
    named = {"type": "function", "function": {"name": choice.name}}
    return given(
        tools=tools,
        tool_choice={"any": "required", "none": "none", "tool": named}.get(choice.type),
        parallel_tool_calls=False if choice.disable_parallel_tool_use else None,
    )
