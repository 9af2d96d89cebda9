"""A Responses request as a chat request."""

from typing import Any

import msgspec
from msgspec import Struct

from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, Dialect, Request, Translation, function_call, given, image_part, text_of

_SAME_IN_CHAT = (
    *("model", "temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("repetition_penalty", "ignore_eos", "parallel_tool_calls", "cache_salt", "chat_template_kwargs"),
    "thinking_token_budget",
)
_KEPT_BY_THE_SERVER = ("previous_response_id", "conversation", "prompt")

Content = str | list[Json]


class Tool(Struct):
    type: str
    name: str = ""
    namespace: str | None = None
    description: str | None = None
    parameters: Any = None
    format: Json | None = None  # of a free-form tool
    tools: "list[Tool]" = []  # of a namespace


class _Item(Struct):
    type: str = "message"
    role: str = ""
    content: Content | None = None
    summary: Content | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    output: Any = None


class _Text(Struct):
    format: Json | None = None


class _Request(Struct):
    input: str | list[_Item]
    instructions: str | None = None
    tools: list[Tool] | None = None
    tool_choice: str | Json | None = None
    reasoning: Json | None = None
    text: _Text | None = None
    include: list[str] | None = None


def to_chat(body: Json, dialect: Dialect) -> Translation:
    request = msgspec.convert(body, _Request)
    chat = {key: body[key] for key in _SAME_IN_CHAT if body.get(key) is not None} | _tools(request, dialect)
    chat |= given(
        max_tokens=body.get("max_output_tokens"),
        reasoning_effort=(request.reasoning or {}).get("effort"),
        response_format=_response_format((request.text or _Text()).format),
    )
    if "message.output_text.logprobs" in (request.include or ()):
        chat |= given(logprobs=True, top_logprobs=body.get("top_logprobs"))
    messages = chat["messages"] = [{"role": "system", "content": request.instructions}] if request.instructions else []
    items = [_Item(role="user", content=request.input)] if isinstance(request.input, str) else request.input
    added = [_add(messages, item, dialect) for item in items]
    return Translation(Request(CHAT, chat), all(added) and not any(map(body.get, _KEPT_BY_THE_SERVER)))


def name_in_chat(name: str, namespace: str | None, separator: str = "__") -> str:
    return f"{namespace}{separator}{name}" if namespace else name


def declared_tool(body: Json, name: str) -> Tool:
    """Finds a request's tool by the name that any engine gives it in chat."""
    for tool in _client_tools(msgspec.convert(body.get("tools"), list[Tool] | None)):
        if name in (name_in_chat(tool.name, tool.namespace), name_in_chat(tool.name, tool.namespace, ".")):
            return tool
    return Tool("function", name)


def _client_tools(declared: list[Tool] | None) -> list[Tool]:
    """The tools that the client runs. Those in a namespace gain that field."""
    tools = []
    for tool in declared or ():
        tools += [tool, *(msgspec.structs.replace(inner, namespace=tool.name) for inner in tool.tools)]
    return [tool for tool in tools if tool.type in ("function", "custom")]


def _tools(request: _Request, dialect: Dialect) -> Json:
    tools = [{"type": "function", "function": _function(tool, dialect)} for tool in _client_tools(request.tools)]
    choice = request.tool_choice
    if isinstance(choice, dict):
        choice = {"type": "function", "function": {"name": choice["name"]}} if "name" in choice else choice.get("mode")
    return given(tools=tools, tool_choice=choice) if tools else {}


def _function(tool: Tool, dialect: Dialect) -> Json:
    parameters = tool.parameters
    if tool.type == "custom":  # chat has no free-form tools, so one becomes a function of a single string
        text = {"type": "string"}
        if grammar := (tool.format or {}).get("definition"):  # may be all that tells the model the format
            text["description"] = f"The raw input, in this grammar:\n{grammar}"
        parameters = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    name = name_in_chat(tool.name, tool.namespace, dialect.namespace_separator)
    return given(name=name, description=tool.description, parameters=parameters)


def _response_format(wanted: Json | None) -> Json | None:
    if wanted and wanted.get("type") == "json_schema":
        return {"type": "json_schema", "json_schema": {k: v for k, v in wanted.items() if k != "type"}}
    return wanted


def _add(messages: list[Json], item: _Item, dialect: Dialect) -> bool:
    """Adds an input item to the conversation, or returns False if chat cannot say it."""
    if item.type == "reasoning":
        _reply(messages)["reasoning_content"] = text_of(item.content) or text_of(item.summary)
    elif item.type in ("function_call", "custom_tool_call"):
        name = name_in_chat(item.name or "", item.namespace, dialect.namespace_separator)
        call = function_call(item.call_id or "", name, item.arguments or encode(given(input=item.input)).decode())
        _reply(messages).setdefault("tool_calls", []).append(call)
    elif item.type in ("function_call_output", "custom_tool_call_output"):
        output: Content = msgspec.convert(item.output, Content)
        _add_result(messages, item.call_id or "", output)
        return _is_known(output)
    elif item.type != "message" or item.content is None:
        return False
    elif item.role == "assistant":
        _reply(messages)["content"] += text_of(item.content)
    elif item.role != "user" and all(message["role"] == "system" for message in messages):
        # Many chat templates take one system message, and only as the first.
        messages[:] = [{"role": "system", "content": text_of([*(m["content"] for m in messages), item.content])}]
    else:
        messages.append({"role": "user", "content": _content(item.content)})
        return _is_known(item.content)
    return True


def _add_result(messages: list[Json], call_id: str, output: Content) -> None:
    """A tool message holds only text, so images follow in a user's message, after all results of the turn."""
    images = [] if isinstance(output, str) else [part for part in output if "image_url" in part]
    place = next((n for n in range(len(messages), 0, -1) if messages[n - 1]["role"] != "user"), len(messages))
    messages.insert(place, {"role": "tool", "tool_call_id": call_id, "content": text_of(output)})
    if images:
        messages.append({"role": "user", "content": _content(images)})


def _is_known(content: Content) -> bool:
    return isinstance(content, str) or all("text" in part or "image_url" in part for part in content)


def _reply(messages: list[Json]) -> Json:
    """The assistant message that the latest items belong to."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def _content(content: Content) -> Content:
    if isinstance(content, str) or not any("image_url" in part for part in content):
        return text_of(content)
    return [
        image_part(part["image_url"]) if "image_url" in part else {"type": "text", "text": text_of(part)}
        for part in content
    ]
