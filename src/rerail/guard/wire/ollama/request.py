"""Ollama's requests as chat or completions requests."""

import msgspec

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, COMPLETIONS, ClientRequest, Request, given

API_CHAT = "/api/chat"
API_GENERATE = "/api/generate"
SAME_IN_CHAT = ("temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty")


def ask_chat(body: Json) -> ClientRequest:
    messages: list[Json] = []
    unanswered: list[str] = []  # Ollama pairs calls and results by order, chat by id
    for turn, original in enumerate(body["messages"]):
        message = _message(original)
        if calls := original.get("tool_calls"):
            unanswered = [f"call_{turn}_{number}" for number in range(len(calls))]
            message["tool_calls"] = [_call(*pair) for pair in zip(unanswered, calls, strict=True)]
        elif message["role"] == "tool" and unanswered:
            message["tool_call_id"] = unanswered.pop(0)
        messages.append(message)
    return _ask(API_CHAT, body, CHAT, given(messages=messages, tools=body.get("tools") or None))


def ask_generate(body: Json) -> ClientRequest:
    if body.get("raw") or body.get("suffix"):
        return _ask(API_GENERATE, body, COMPLETIONS, given(prompt=body["prompt"], suffix=body.get("suffix")))
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    user = _message({"role": "user", "content": body["prompt"], "images": body.get("images")})
    return _ask(API_GENERATE, body, CHAT, {"messages": [*system, user]})


def _ask(path: str, body: Json, portable_path: str, fields: Json) -> ClientRequest:
    options = body.get("options") or {}
    fields |= {key: options[key] for key in SAME_IN_CHAT if key in options}
    fields |= given(model=body.get("model"), logprobs=body.get("logprobs") or None)
    if (options.get("num_predict") or 0) > 0:
        fields["max_tokens"] = options["num_predict"]
    if schema := body.get("format"):
        with_schema = {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
        fields["response_format"] = {"type": "json_object"} if schema == "json" else with_schema
    return ClientRequest(Request(path, body), Request(portable_path, fields), stream=body.get("stream") is not False)


def _message(message: Json) -> Json:
    content = message.get("content") or ""
    if images := message.get("images"):
        urls = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}} for image in images]
        content = [{"type": "text", "text": content}, *urls]
    return given(role=message["role"], content=content, reasoning_content=message.get("thinking") or None)


def _call(call_id: str, call: Json) -> Json:
    arguments = msgspec.json.encode(call["function"].get("arguments") or {}).decode()
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": call["function"]["name"], "arguments": arguments},
    }
