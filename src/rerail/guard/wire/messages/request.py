"""A Messages request as a chat request."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, ClientRequest, Request, given, text_of

PATH = "/v1/messages"
_SAME_IN_CHAT = ("model", "max_tokens", "temperature", "top_p", "top_k", "cache_salt", "chat_template_kwargs")
_KNOWN_BLOCKS = {"text", "image", "thinking", "redacted_thinking", "tool_use", "tool_result", "tool_reference"}


def ask(body: Json) -> ClientRequest:
    chat = {key: body[key] for key in _SAME_IN_CHAT if key in body}
    chat |= given(stop=body.get("stop_sequences") or None) | _tools(body) | _thinking(body)
    if schema := ((body.get("output_config") or {}).get("format") or body.get("output_format") or {}).get("schema"):
        chat["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
    system = text_of(_blocks(body.get("system") or []))
    chat["messages"] = [{"role": "system", "content": system}] if system else []
    translates = True
    for message in body["messages"]:
        blocks = _blocks(message["content"])
        translates &= all(map(_is_known, blocks))
        chat["messages"] += [_reply(blocks)] if message["role"] == "assistant" else _user_turn(blocks)
    return ClientRequest(Request(PATH, body), Request(CHAT, chat), bool(body.get("stream")), translates)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _is_known(block: Json) -> bool:
    inner = block.get("content")
    return block["type"] in _KNOWN_BLOCKS and (not isinstance(inner, list) or all(map(_is_known, inner)))


def _reply(blocks: list[Json]) -> Json:
    reply: Json = {"role": "assistant", "content": ""}
    for block in blocks:
        if block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": msgspec.json.encode(block["input"]).decode()}
            reply.setdefault("tool_calls", []).append({"id": block["id"], "type": "function", "function": function})
        elif thinking := block.get("thinking"):
            reply["reasoning_content"] = reply.get("reasoning_content", "") + thinking
        else:
            reply["content"] += block.get("text", "")
    return reply


def _user_turn(blocks: list[Json]) -> Iterator[Json]:
    """Also for a system entry among the messages, which many chat templates refuse under that role."""
    said = []
    for block in blocks:
        if block["type"] == "tool_result":
            result = block.get("content") or ""
            if not isinstance(result, str):
                said += [_image(part["source"]) for part in result if part["type"] == "image"]
                # A search for tools answers with references. The request declares what they name.
                result = text_of([part.get("tool_name") or part for part in result])
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
        elif block["type"] in ("text", "image"):
            said.append({"type": "text", "text": block["text"]} if "text" in block else _image(block["source"]))
    if said:
        yield {"role": "user", "content": text_of(said) if all("text" in part for part in said) else said}


def _image(source: Json) -> Json:
    url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
    return {"type": "image_url", "image_url": {"url": url}}


def _tools(body: Json) -> Json:
    functions = [
        given(name=tool["name"], description=tool.get("description"), parameters=tool["input_schema"])
        for tool in body.get("tools") or ()
        if "input_schema" in tool
    ]
    if not functions:
        return {}
    choice = body.get("tool_choice") or {}
    named = {"type": "function", "function": {"name": choice.get("name")}}
    return given(
        tools=[{"type": "function", "function": function} for function in functions],
        tool_choice={"any": "required", "none": "none", "tool": named}.get(choice.get("type", "")),
        parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
    )


def _thinking(body: Json) -> Json:
    if not body.get("thinking"):
        return {}
    enabled = body["thinking"].get("type") != "disabled"
    switches = {"enable_thinking": enabled, "thinking": enabled}  # model families name it differently
    return given(
        chat_template_kwargs=switches | (body.get("chat_template_kwargs") or {}),
        reasoning_effort=None if enabled else "none",
    )
