"""A reply in each API's stream and body. Written apart from rerail's own writers, which it is there to check."""

import json
import re
from dataclasses import dataclass, field


@dataclass
class Reply:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    reason: str = "stop"
    # Faults: `dies` is "eof", "reset" or an error's message; `hangs` keeps the stream open and silent.
    # A whole reply that dies has no text. One that hangs ends for its length, or never comes if it is empty.
    dies: str = ""
    hangs: bool = False
    status: int = 200
    pause: float = 0  # seconds between events
    gate: object = None  # an asyncio.Event that the first event waits for
    split: object = None  # text to deltas

    def deltas(self, text):
        return self.split(text) if self.split else re.findall(r"\s*\w{1,8}|\s*\S|\s+", text)

    @property
    def tokens(self):
        return sum(len(self.deltas(text)) for text in (self.reasoning, self.content, *(a for _, a in self.calls)))

    @property
    def ends(self):
        return not self.dies and not self.hangs


PROMPT_TOKENS = 50


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def _usage(tokens):
    return {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": tokens, "total_tokens": PROMPT_TOKENS + tokens}


def _envelope(body, kind_in_chat):
    kind = "text_completion" if "prompt" in body else kind_in_chat
    return {"id": "chatcmpl-scripted", "object": kind, "created": 1, "model": body.get("model"), "novel": [1]}


def _logprobs(tokens, body):
    if not (body.get("logprobs") and any(tokens)):
        return None
    return {"content": [{"token": token, "logprob": -0.5, "bytes": None, "top_logprobs": []} for token in tokens]}


def _finish_reason(reply):
    return "tool_calls" if reply.calls and reply.reason == "stop" else reply.reason


def _chat_choices(reply, body, index):
    def choice(delta, reason=None):
        text = {"text": delta.get("content", "")} if "prompt" in body else {"delta": delta}
        logprobs = _logprobs([delta.get("content")], body)
        return {"index": index, **text, "logprobs": logprobs, "finish_reason": reason}

    if "prompt" not in body:
        yield choice({"role": "assistant", "content": ""}), 0
    for key, text in (("reasoning_content", reply.reasoning), ("content", reply.content)):
        yield from ((choice({key: delta}), 1) for delta in reply.deltas(text))
    for number, (name, arguments) in enumerate(reply.calls):
        head = {"index": number, "id": f"call_{number}", "type": "function"}
        yield choice({"tool_calls": [head | {"function": {"name": name, "arguments": ""}}]}), 0
        for delta in reply.deltas(arguments):
            yield choice({"tool_calls": [{"index": number, "function": {"arguments": delta}}]}), 1
    if reply.ends:
        yield choice({}, _finish_reason(reply)), 0


def openai_stream(replies, body):
    """One reply a choice, interleaved."""
    options = body["stream_options"] if isinstance(body.get("stream_options"), dict) else {}
    envelope = _envelope(body, "chat.completion.chunk")
    streams, counts = [_chat_choices(reply, body, index) for index, reply in enumerate(replies)], [0] * len(replies)
    while steps := [step for stream in streams if (step := next(stream, None))]:
        for choice, new_tokens in steps:
            counts[choice["index"]] += new_tokens
            tokens = counts[choice["index"]]  # running figures count one choice
            chunk = envelope | {"choices": [choice]}
            if options.get("continuous_usage_stats"):
                chunk["usage"] = _usage(tokens)
            if body.get("timings_per_token") and not choice["finish_reason"]:
                chunk["timings"] = {"cache_n": 0, "prompt_n": PROMPT_TOKENS, "predicted_n": tokens}
            yield sse(chunk)
    if replies[0].ends:
        if options.get("include_usage"):
            yield sse(envelope | {"choices": [], "usage": _usage(sum(counts))})
        yield b"data: [DONE]\n\n"


def openai_whole(reply, body, *further_choices):
    replies = [reply, *further_choices]
    choices = [_whole_choice(reply, body, index) for index, reply in enumerate(replies)]
    usage = _usage(sum(reply.tokens for reply in replies))
    return _envelope(body, "chat.completion") | {"choices": choices, "usage": usage}


def _whole_choice(reply, body, index):
    message = {"role": "assistant", "content": reply.content}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for number, (name, arguments) in enumerate(reply.calls)
        ]
    text = {"text": reply.content} if "prompt" in body else {"message": message}
    logprobs = _logprobs(reply.deltas(reply.content), body)
    return {"index": index, **text, "logprobs": logprobs, "finish_reason": _finish_reason(reply)}


def _message(body):
    return {"id": "msg_scripted", "type": "message", "role": "assistant", "model": body.get("model"), "content": []}


def _stop_reason(reply):
    return "max_tokens" if reply.reason == "length" else "tool_use" if reply.calls else "end_turn"


def _call_input(arguments):
    """Where an API gives arguments as an object, those that were cut off are lost."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def messages_whole(reply, body):
    blocks = []
    if reply.reasoning:
        blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": ""})
    if reply.content:
        blocks.append({"type": "text", "text": reply.content})
    for number, (name, arguments) in enumerate(reply.calls):
        blocks.append({"type": "tool_use", "id": f"call_{number}", "name": name, "input": _call_input(arguments)})
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": reply.tokens}
    return _message(body) | {"content": blocks, "stop_reason": _stop_reason(reply), "usage": usage, "novel": [1]}


def messages_stream(replies, body):
    (reply,) = replies
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": 0}
    yield sse({"type": "message_start", "message": _message(body) | {"stop_reason": None, "usage": usage}})
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", reply.reasoning),
        ({"type": "text", "text": ""}, "text_delta", "text", reply.content),
    ]
    for number, (name, arguments) in enumerate(reply.calls):
        block = {"type": "tool_use", "id": f"call_{number}", "name": name, "input": {}}
        blocks.append((block, "input_json_delta", "partial_json", arguments))
    blocks = [block for block in blocks if block[-1]]
    for index, (block, kind, key, text) in enumerate(blocks):
        yield sse({"type": "content_block_start", "index": index, "content_block": block})
        for delta in reply.deltas(text):
            yield sse({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: delta}})
        if reply.ends or index < len(blocks) - 1:
            yield sse({"type": "content_block_stop", "index": index})
    if reply.ends:
        reason = _stop_reason(reply)
        yield sse({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": reply.tokens}})
        yield sse({"type": "message_stop"})


def _items(reply):
    """Each as announced, as finished, the name of its text events, and its text."""
    if reply.reasoning:
        head = {"id": "rs_0", "type": "reasoning", "summary": []}
        yield (
            head,
            {"content": [{"type": "reasoning_text", "text": reply.reasoning}]},
            "reasoning_text",
            reply.reasoning,
        )
    if reply.content:
        head = {"id": "msg_0", "type": "message", "role": "assistant", "content": []}
        part = {"type": "output_text", "text": reply.content, "annotations": []}
        yield head, {"content": [part]}, "output_text", reply.content
    for number, (name, arguments) in enumerate(reply.calls):
        head = {"id": f"fc_{number}", "type": "function_call", "call_id": f"call_{number}", "name": name}
        yield head | {"arguments": ""}, {"arguments": arguments}, "function_call_arguments", arguments


def _response_events(reply, body):
    response = {"id": "resp_scripted", "object": "response", "created_at": 1, "model": body.get("model"), "output": []}
    yield "created", {"response": response | {"status": "in_progress"}}
    output, items = [], list(_items(reply))
    for index, (head, finished, name, text) in enumerate(items):
        place = {"item_id": head["id"], "output_index": index, "content_index": 0}
        yield "output_item.added", {"output_index": index, "item": head | {"status": "in_progress"}}
        if name == "output_text":
            yield "content_part.added", place | {"part": finished["content"][0] | {"text": ""}}
        yield from ((f"{name}.delta", place | {"delta": delta, "logprobs": []}) for delta in reply.deltas(text))
        if not reply.ends and index == len(items) - 1:
            return
        yield f"{name}.done", place | {"arguments" if "arguments" in finished else "text": text, "logprobs": []}
        if name == "output_text":
            yield "content_part.done", place | {"part": finished["content"][0]}
        output.append(head | finished | {"status": "completed"})
        yield "output_item.done", {"output_index": index, "item": output[-1]}
    if reply.ends:
        status = "incomplete" if reply.reason == "length" else "completed"
        usage = {
            "input_tokens": PROMPT_TOKENS,
            "output_tokens": reply.tokens,
            "total_tokens": PROMPT_TOKENS + reply.tokens,
        }
        yield status, {"response": response | {"status": status, "output": output, "usage": usage}}


def responses_whole(reply, body):
    *_, (_, last_event) = _response_events(reply, body)
    return last_event["response"] | {"novel": [1]}


def responses_stream(replies, body):
    for number, (kind, event) in enumerate(_response_events(replies[0], body)):
        yield sse({"type": f"response.{kind}", **event, "sequence_number": number})


def _ollama_object(body, content="", **more):
    said = {"response": content, **more}
    if "prompt" not in body:
        said = {"message": {"role": "assistant", "content": content, **more}}
    return {"model": body.get("model"), "created_at": "2026-01-01T00:00:00Z", **said, "done": False}


def _ollama_calls(reply):
    return [{"function": {"name": name, "arguments": _call_input(arguments)}} for name, arguments in reply.calls]


def _ollama_ending(reply):
    return {"done": True, "done_reason": reply.reason, "prompt_eval_count": PROMPT_TOKENS, "eval_count": reply.tokens}


def ollama_whole(reply, body):
    more = {"thinking": reply.reasoning, "tool_calls": _ollama_calls(reply)}
    said = _ollama_object(body, reply.content, **{name: value for name, value in more.items() if value})
    return said | _ollama_ending(reply) | {"novel": [1]}


def ollama_stream(replies, body):
    (reply,) = replies

    def line(fields):
        return json.dumps(fields, separators=(",", ":")).encode() + b"\n"

    yield from (line(_ollama_object(body, thinking=delta)) for delta in reply.deltas(reply.reasoning))
    yield from (line(_ollama_object(body, delta)) for delta in reply.deltas(reply.content))
    if reply.ends:
        yield from (line(_ollama_object(body, tool_calls=[call])) for call in _ollama_calls(reply))
        yield line(_ollama_object(body) | _ollama_ending(reply))


STREAMS = {
    "/v1/chat/completions": openai_stream,
    "/v1/completions": openai_stream,
    "/v1/messages": messages_stream,
    "/v1/responses": responses_stream,
    "/api/chat": ollama_stream,
    "/api/generate": ollama_stream,
}
WHOLES = {
    "/v1/chat/completions": openai_whole,
    "/v1/completions": openai_whole,
    "/v1/messages": messages_whole,
    "/v1/responses": responses_whole,
    "/api/chat": ollama_whole,
    "/api/generate": ollama_whole,
}
