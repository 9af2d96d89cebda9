"""Every API that each real engine has, streamed and whole, through the official SDKs."""

import json
from functools import partial

import pytest

from rerail import detect
from tests.clients import APIS, say
from tests.real.asking import CHAT_APIS, CITY, GREEDY, RETRIED_ENDINGS, SHOWN_CALL, THINKING, assert_same_reply

# A small model goes on with any pattern that it is shown.
VERSE = "Rain, rain, go away,\n"
RUT = [{"role": "user", "content": "Sing."}, {"role": "assistant", "content": VERSE * 12}]
CALL = {
    "type": "object",
    "properties": {"name": {"const": "get_weather"}, "arguments": CITY},
    "required": ["name", "arguments"],
}
OLLAMA_APIS = ("api_chat", "api_generate")
PAIRS = [("llamacpp", api) for api in APIS if api not in OLLAMA_APIS] + [("ollama", api) for api in APIS]
# Their loops are in test_healing.py, which sends them together to save time.
SLOW_PAIRS = [("vllm", api) for api in APIS if api not in OLLAMA_APIS] + [("sglang", api) for api in APIS]

both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def looping(api):
    """A request whose reply is a loop that nobody asked for."""
    if api in ("completions", "api_generate"):
        return {"prompt": "Write a lullaby about rain.", "sampling": GREEDY, "max_tokens": 500}
    return {"prompt": "Sing.", "history": RUT, "sampling": GREEDY, "max_tokens": 500}


def assert_retried(got):
    """The engine took the retry. Whether so small a model then recovers is chance, which the benchmark measures."""
    assert {"repetition penalty", "stronger repetition penalty"} & set(got.note["retries"]), got
    assert got.note["action"] == "healed" or got.reason == "length"


@pytest.mark.parametrize(("engine", "api"), PAIRS + SLOW_PAIRS)
@both_ways
async def test_a_healthy_reply_is_the_engines_own(request, guard_for, engine, api, stream):
    setup = await guard_for(request.getfixturevalue(engine))
    asking = {"prompt": "The capital of France is", "stream": stream, "sampling": GREEDY, "max_tokens": 8}
    await say(api, setup.direct, **asking | {"max_tokens": 1})  # a cold cache can change greedy text
    # In Ollama's API, SGLang drops the text of a stream's last event. That is one token, or more on a busy machine.
    tries = 20 if engine == "sglang" and api in OLLAMA_APIS and stream else 1
    guarded = await assert_same_reply(partial(say, api, **asking), setup.direct, setup.url, tries=tries)
    assert guarded.content and guarded.reason
    assert not await setup.incidents()


@pytest.mark.parametrize("api", OLLAMA_APIS)
async def test_cut_early_takes_nothing_from_a_whole_reply_of_sglang(sglang, guard_for, api):
    setup = await guard_for(sglang, cut_early=True)
    asking = {"prompt": "The capital of France is", "stream": False, "sampling": GREEDY, "max_tokens": 5}
    guarded = await say(api, setup.url, **asking)
    assert guarded == await say(api, sglang, **asking) and guarded.usage[1] == 5


@pytest.mark.parametrize(("mode", "stream"), [("stop", True), ("heal", True), ("heal", False)])
@pytest.mark.parametrize(("engine", "api"), PAIRS)
async def test_a_real_loop_is_stopped_or_healed(request, guard_for, engine, api, stream, mode):
    setup = await guard_for(request.getfixturevalue(engine), mode=mode)
    asking = looping("api_generate" if engine == "ollama" and not stream else api)
    if (engine, api) == ("llamacpp", "completions"):  # the only one that applies no template
        asking["prompt"] = f"<|im_start|>user\n{asking['prompt']}<|im_end|>\n<|im_start|>assistant\n"
    got = await say(api, setup.url, stream=stream, **asking)
    assert got.note["kind"] == "loop" and got.note["discarded_tokens"] > 0
    left = detect(got.content, truncated=got.reason == "length")
    assert got.content.strip() and (not left or (got.reason == "length" and len(got.content) - left.onset <= 400))
    assert 0 < got.usage[1] <= 500
    if mode == "stop":
        assert (got.reason, got.note["action"]) == ("length", "stopped")
    else:
        assert_retried(got)


@pytest.mark.parametrize(
    ("engine", "api"),
    [(engine, api) for engine in ("thinking_llamacpp", "ollama", "vllm", "sglang") for api in CHAT_APIS]
    + [("ollama", "api_chat")],
)
@both_ways
async def test_reasoning_is_closed_at_its_limit(request, guard_for, engine, api, stream):
    setup = await guard_for(request.getfixturevalue(engine), max_reasoning=6)
    think = {"api_chat": {"think": True}, "messages": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
    asking = {"model": "open", "sampling": GREEDY, "max_tokens": 30, "extra": think.get(api, {})}
    if engine in ("vllm", "sglang"):
        asking |= {"model": "m", "max_tokens": 16, "extra": THINKING[api]}
    got = await say(api, setup.url, "Describe a lighthouse in detail.", stream=stream, **asking)
    assert (got.note["kind"], got.note["retries"]) == ("long-reasoning", ["reasoning closed"])
    assert (got.note["action"], got.reason) in RETRIED_ENDINGS
    assert got.content.strip() and 0 < len(got.reasoning.split()) <= 7


@pytest.mark.parametrize(
    ("engine", "api", "forced"),
    [
        ("thinking_llamacpp", "chat", {"tool_choice": "required", "parallel_tool_calls": False}),
        ("thinking_llamacpp", "responses", {"tool_choice": "required", "parallel_tool_calls": False}),
        ("thinking_llamacpp", "messages", {"tool_choice": {"type": "any"}}),
        ("ollama", "api_chat", {"format": CALL, "think": False}),
    ],
)
@both_ways
async def test_a_real_tool_call_arrives_whole(request, guard_for, engine, api, forced, stream):
    setup = await guard_for(request.getfixturevalue(engine))
    if engine != "ollama":
        forced = forced | {"chat_template_kwargs": {"enable_thinking": False}}
    asking = {"model": "open", "tools": CITY, "sampling": GREEDY, "max_tokens": 80, "extra": forced}
    got = await say(api, setup.url, "Weather in Paris?", stream=stream, history=SHOWN_CALL, **asking)
    assert [(name, json.loads(arguments)) for name, arguments in got.calls[:1]] == [("get_weather", {"city": "Paris"})]
    assert got.note is None
