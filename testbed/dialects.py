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


def _chat_choices(reply, body, index):
    def choice(delta, reason=None):
        text = {"text": delta.get("content", "")} if "prompt" in body else {"delta": delta}
        logprobs = None
        if body.get("logprobs") and delta.get("content"):
            logprobs = {"content": [{"token": delta["content"], "logprob": -0.5, "bytes": None, "top_logprobs": []}]}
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
        yield choice({}, "tool_calls" if reply.calls and reply.reason == "stop" else reply.reason), 0


def openai_stream(replies, body):
    """One reply a choice, interleaved."""
    options = body.get("stream_options") or {}
    kind = "text_completion" if "prompt" in body else "chat.completion.chunk"
    envelope = {"id": "chatcmpl-scripted", "object": kind, "created": 1, "model": body.get("model"), "novel": [1]}
    streams, tokens = [_chat_choices(reply, body, index) for index, reply in enumerate(replies)], 0
    while steps := [step for stream in streams if (step := next(stream, None))]:
        for choice, new_tokens in steps:
            tokens += new_tokens
            chunk = envelope | {"choices": [choice]}
            if options.get("continuous_usage_stats"):
                chunk["usage"] = _usage(tokens)
            if body.get("timings_per_token") and not choice["finish_reason"]:
                chunk["timings"] = {"cache_n": 0, "prompt_n": PROMPT_TOKENS, "predicted_n": tokens}
            yield sse(chunk)
    if replies[0].ends:
        if options.get("include_usage"):
            yield sse(envelope | {"choices": [], "usage": _usage(tokens)})
        yield b"data: [DONE]\n\n"


def openai_whole(reply, body):
    calls = [
        {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.content, "reasoning_content": reply.reasoning or None}
    text = {"text": reply.content} if "prompt" in body else {"message": message | {"tool_calls": calls or None}}
    choice = {"index": 0, **text, "finish_reason": "tool_calls" if calls else reply.reason}
    return {"id": "whole", "created": 1, "model": body.get("model"), "choices": [choice], "usage": _usage(reply.tokens)}


def messages_stream(replies, body):
    (reply,) = replies
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": 0}
    message = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    yield sse({"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}})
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
        reason = "max_tokens" if reply.reason == "length" else "tool_use" if reply.calls else "end_turn"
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
    response = {"id": "resp_scripted", "object": "response", "created_at": 1, "model": body["model"], "output": []}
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


def responses_stream(replies, body):
    for number, (kind, event) in enumerate(_response_events(replies[0], body)):
        yield sse({"type": f"response.{kind}", **event, "sequence_number": number})


def ollama_stream(replies, body):
    (reply,) = replies

    def line(content="", done=False, counts=None, **more):
        said = {"message": {"role": "assistant", "content": content, **more}}
        if "prompt" in body:
            said = {"response": content, **more}
        fields = {"model": body["model"], "created_at": "2026-01-01T00:00:00Z", **said, "done": done, **(counts or {})}
        return json.dumps(fields, separators=(",", ":")).encode() + b"\n"

    yield from (line(thinking=delta) for delta in reply.deltas(reply.reasoning))
    yield from map(line, reply.deltas(reply.content))
    for name, arguments in reply.calls if reply.ends else ():
        yield line(tool_calls=[{"function": {"name": name, "arguments": json.loads(arguments)}}])
    if reply.ends:
        yield line(
            done=True,
            counts={"done_reason": reply.reason, "prompt_eval_count": PROMPT_TOKENS, "eval_count": reply.tokens},
        )


STREAMS = {
    "/v1/chat/completions": openai_stream,
    "/v1/completions": openai_stream,
    "/v1/messages": messages_stream,
    "/v1/responses": responses_stream,
    "/api/chat": ollama_stream,
    "/api/generate": ollama_stream,
}
