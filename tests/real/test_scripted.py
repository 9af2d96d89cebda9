"""The scripted upstream refuses what its engine refuses, and takes what its engine takes."""

import asyncio
import json

import pytest

from rerail.proxy.server import listening
from testbed.dialects import Reply
from testbed.refusals import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from testbed.scripted import Scripted

HI = {"role": "user", "content": "Hi"}
BEGUN = {"role": "assistant", "content": "Hello"}
CALL = {"id": "call_0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
ABSENT = object()
SMALLEST = {
    CHAT: {"messages": [HI], "max_tokens": 1},
    COMPLETIONS: {"prompt": "Hi", "max_tokens": 1},
    MESSAGES: {"messages": [HI], "max_tokens": 1},
    RESPONSES: {"input": "Hi", "max_output_tokens": 1},
    "/api/chat": {"messages": [HI], "options": {"num_predict": 1}},
    "/api/generate": {"prompt": "Hi", "options": {"num_predict": 1}},
}
ON_EVERY_API = [{}, {"stream": True}, {"stream": False}, {"model": ABSENT}, {"unheard_of": 1}]
ON_CHAT_AND_COMPLETIONS = [
    {"stream_options": {"include_usage": True}},
    {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}},
    {"stream": True, "stream_options": "usage"},
    {"stream": True, "stream_options": {"include_usage": "maybe"}},
    {"stream": None},
    *({"max_tokens": limit, "stop": [" ", "\n"]} for limit in (-2, 1.5, "many")),  # some take these as no limit
    *({"repetition_penalty": penalty} for penalty in (0, 1.35, 2.5)),
    *({"frequency_penalty": penalty} for penalty in (-2.5, 2, 2.5)),
    *({"presence_penalty": penalty} for penalty in (1, 2.5)),
    *({"temperature": temperature} for temperature in (-1, 2, 2.5)),
    *({"top_p": share} for share in (0, 1, 1.5)),
    *({"top_k": count} for count in (-2, -1, 0)),
    *({"seed": seed} for seed in (2**31, 2**63, "one")),
    *({"cache_salt": salt} for salt in ("rerail-0f", "", 7, "a/b", "a" * 200)),
    *({"stop": list("abcdefghijklmnopqrstuvwxyzABCDEFG")[:count]} for count in (4, 5, 33)),
    {"rid": None},
    {"timings_per_token": True, "cache_prompt": False, "dry_multiplier": 0.8, "repeat_penalty": 1.1},
]
ON_ONE_API = {
    CHAT: [
        *({"messages": messages} for messages in (ABSENT, [], 3, ["Hi"], [{"content": "Hi"}])),
        *({"messages": [HI | {"role": role}]} for role in ("system", "developer", "narrator")),
        {"messages": [HI | {"content": 3}]},
        {"messages": [HI | {"content": [{"type": "text", "text": "Hi"}]}]},
        {"messages": [HI | {"content": [{"type": "input_text", "text": "Hi"}]}]},
        {"messages": [HI | {"content": [{"type": "tool_result", "content": "Hi"}]}]},
        {"messages": [HI, BEGUN]},
        {"messages": [HI, BEGUN, BEGUN]},
        {"messages": [HI, BEGUN | {"tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "call_0", "content": "1"}]},
        {"messages": [HI, BEGUN], "continue_final_message": True},
        {"messages": [HI, BEGUN], "continue_final_message": True, "add_generation_prompt": True},
        {"messages": [HI, BEGUN], "continue_final_message": True, "add_generation_prompt": False},
        {"messages": [HI, BEGUN], "continue_final_message": "content", "add_generation_prompt": False},
        {"messages": [HI, BEGUN | {"reasoning": "Hm.", "reasoning_content": "Hm."}]},
        {"tool_choice": "required"},
        {"tools": []},
        {"tools": [{"name": "f", "input_schema": {"type": "object"}}]},
    ],
    COMPLETIONS: [{"prompt": ABSENT}, {"prompt": ""}, {"prompt": 3}],
    MESSAGES: [
        {"max_tokens": ABSENT, "stop_sequences": ["e"]},
        *({"messages": messages} for messages in (ABSENT, 3, [HI, BEGUN])),
        *({"messages": [HI | {"role": role}, HI]} for role in ("system", "tool", "narrator")),
    ],
    RESPONSES: [{"input": ABSENT}, {"input": 3}],
    "/api/chat": [{"messages": 3}, {"options": "none"}],
    "/api/generate": [{"prompt": 3}, {"raw": True}, {"raw": True, "system": "Be brief."}],
}
CONTENT_TYPES = [None, "text/plain", "application/x-www-form-urlencoded", "application/json; charset=utf-8"]


def requests():
    """Each as its path, its Content-Type and its body."""
    for path, smallest in SMALLEST.items():
        changes = ON_EVERY_API + ON_ONE_API[path]
        if path in (CHAT, COMPLETIONS):
            changes += ON_CHAT_AND_COMPLETIONS
        sound = {"model": "m", **smallest}
        for change in changes:
            body = {name: value for name, value in (sound | change).items() if value is not ABSENT}
            yield path, "application/json", json.dumps(body)
        yield from ((path, "application/json", body) for body in ("{not json", "[1]"))
        yield from ((path, content_type, json.dumps(sound)) for content_type in CONTENT_TYPES)


async def taken(http, url):
    """Whether the server takes each request. Engines differ in the status of a refusal."""
    at_once = asyncio.Semaphore(8)

    async def send(path, content_type, body):
        headers = {"Connection": "close"}  # some engines hang up after an error
        if content_type:
            headers["Content-Type"] = content_type
        sending = http.post(url + path, data=body.encode(), headers=headers, skip_auto_headers=["Content-Type"])
        async with at_once, sending as reply:
            await reply.read()
            return (path, content_type, body), reply.ok

    return dict(await asyncio.gather(*(send(*request) for request in requests())))


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp", "ollama"])
async def test_the_same_requests_are_refused(request, http, engine):
    real = await taken(http, request.getfixturevalue(engine))
    async with listening(Scripted(Reply("Hello"), engine=engine).app) as url:
        assert await taken(http, url) == real
    assert set(real.values()) == {True, False}
