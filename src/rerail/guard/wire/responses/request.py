"""A Responses request as a chat request."""

from typing import Any

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, ClientRequest, Request, given, text_of

PATH = "/v1/responses"
_SAME_IN_CHAT = (
    *("model", "temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("repetition_penalty", "ignore_eos", "parallel_tool_calls", "cache_salt", "chat_template_kwargs"),
)
_KEPT_BY_THE_SERVER = ("previous_response_id", "conversation", "prompt")


def ask(body: Json) -> ClientRequest:
    chat = {key: body[key] for key in _SAME_IN_CHAT if body.get(key) is not None} | _tools(body)
    chat |= given(
        max_tokens=body.get("max_output_tokens"),
        reasoning_effort=(body.get("reasoning") or {}).get("effort"),
        response_format=_response_format((body.get("text") or {}).get("format")),
    )
    messages = chat["messages"] = []
    if body.get("instructions"):
        messages.append({"role": "system", "content": body["instructions"]})
    items = body["input"]
    added = [
        _add(messages, item) for item in ([{"role": "user", "content": items}] if isinstance(items, str) else items)
    ]
    translates = all(added) and not any(body.get(key) for key in _KEPT_BY_THE_SERVER)
    return ClientRequest(Request(PATH, body), Request(CHAT, chat), bool(body.get("stream")), translates)


def declared_tools(body: Json) -> dict[str, Json]:
    """The tools that the client runs, by their names in chat. Those in a namespace gain that field."""
    tools = []
    for tool in body.get("tools") or ():
        tools += [t | {"namespace": tool["name"]} for t in tool["tools"]] if tool["type"] == "namespace" else [tool]
    return {name_in_chat(tool): tool for tool in tools if tool["type"] in ("function", "custom")}


def name_in_chat(tool: Json) -> str:
    return f"{tool['namespace']}__{tool['name']}" if tool.get("namespace") else str(tool["name"])


def _tools(body: Json) -> Json:
    functions = [_function(name, tool) for name, tool in declared_tools(body).items()]
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        choice = {"type": "function", "function": {"name": choice["name"]}} if "name" in choice else choice.get("mode")
    tools = [{"type": "function", "function": function} for function in functions]
    return given(tools=tools, tool_choice=choice) if tools else {}


def _function(name: str, tool: Json) -> Json:
    parameters = tool.get("parameters")
    if tool["type"] == "custom":  # chat has no free-form tools, so one becomes a function of a single string
        text = {"type": "string"}
        if grammar := (tool.get("format") or {}).get("definition"):  # may be all that tells the model the format
            text["description"] = f"The raw input, in this grammar:\n{grammar}"
        parameters = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    return given(name=name, description=tool.get("description"), parameters=parameters)


def _response_format(wanted: Json | None) -> Json | None:
    if wanted and wanted["type"] == "json_schema":
        return {"type": "json_schema", "json_schema": {k: v for k, v in wanted.items() if k != "type"}}
    return wanted


def _add(messages: list[Json], item: Json) -> bool:
    """Adds an input item to the conversation, or returns False if chat cannot say it."""
    kind, role = item.get("type", "message"), item.get("role")
    if kind == "reasoning":
        _reply(messages)["reasoning_content"] = text_of(item.get("content")) or text_of(item.get("summary"))
    elif kind in ("function_call", "custom_tool_call"):
        arguments = item.get("arguments") or msgspec.json.encode(given(input=item.get("input"))).decode()
        function = {"name": name_in_chat(item), "arguments": arguments}
        call = {"id": item["call_id"], "type": "function", "function": function}
        _reply(messages).setdefault("tool_calls", []).append(call)
    elif kind in ("function_call_output", "custom_tool_call_output"):
        _add_result(messages, item)
        return _is_known(item["output"])
    elif kind != "message":
        return False
    elif role == "assistant":
        _reply(messages)["content"] += text_of(item["content"])
    elif role != "user" and all(message["role"] == "system" for message in messages):
        # Many chat templates take one system message, and only as the first.
        messages[:] = [{"role": "system", "content": text_of([m["content"] for m in [*messages, item]])}]
    else:
        messages.append({"role": "user", "content": _content(item["content"])})
        return _is_known(item["content"])
    return True


def _add_result(messages: list[Json], item: Json) -> None:
    """A tool message holds only text, so images follow in a user's message, after all results of the turn."""
    output = item["output"]
    images = [] if isinstance(output, str) else [part for part in output if "image_url" in part]
    place = next((n for n in range(len(messages), 0, -1) if messages[n - 1]["role"] != "user"), len(messages))
    messages.insert(place, {"role": "tool", "tool_call_id": item["call_id"], "content": text_of(output)})
    if images:
        messages.append({"role": "user", "content": _content(images)})


def _is_known(content: str | list[Json]) -> bool:
    return isinstance(content, str) or all("text" in part or "image_url" in part for part in content)


def _reply(messages: list[Json]) -> Json:
    """The assistant message that the latest items belong to."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def _content(content: Any) -> str | list[Json]:
    if isinstance(content, str) or not any("image_url" in part for part in content):
        return text_of(content)
    return [
        {"type": "image_url", "image_url": {"url": part["image_url"]}}
        if "image_url" in part
        else {"type": "text", "text": text_of(part)}
        for part in content
    ]
