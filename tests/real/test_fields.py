"""On vLLM and SGLang, a healthy reply and an error have the same fields with and without the guard."""

import pytest

from testbed import servers
from tests.clients import say
from tests.real.asking import CHAT_APIS, CITY, ENABLE_THINKING, GREEDY, SHOWN_CALL, assert_same_fields, on_each

HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
ONE_TWO = {"prompt": "One, two,", "max_tokens": 4}
USAGE = {"stream": True, "stream_options": {"include_usage": True}}
RUNNING_USAGE = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
REQUESTS = [
    *(
        (path, body | options)
        for path, body in (("/v1/chat/completions", HI), ("/v1/completions", ONE_TWO))
        for options in ({}, {"stream": True}, USAGE, RUNNING_USAGE)
    ),
    ("/v1/chat/completions", HI | ENABLE_THINKING),
    ("/v1/chat/completions", HI | ENABLE_THINKING | {"stream": True}),
    ("/v1/messages", HI),
    ("/v1/messages", HI | {"stream": True}),
    ("/v1/responses", {"input": "Hi", "max_output_tokens": 4}),
    ("/v1/responses", {"input": "Hi", "max_output_tokens": 4, "stream": True}),
]


@pytest.mark.parametrize(("path", "body"), REQUESTS)
async def test_a_healthy_reply_keeps_every_field(served, http, path, body):
    status, events = await assert_same_fields(http, served.direct, served.url, path, body)
    assert status == 200
    if "completions" in path and served.engine == "vllm":
        assert events[-1]["system_fingerprint"].startswith("vllm-")
    if "completions" in path and served.engine == "sglang" and "stream" not in body:
        assert events[-1]["metadata"]


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize("mistake", [{"temperature": -1}, {"messages": [{"role": "user", "content": "Hi " * 9000}]}])
async def test_an_error_is_the_engines_own(served, http, path, mistake, stream):
    _, events = await assert_same_fields(http, served.direct, served.url, path, HI | mistake | {"stream": stream})
    assert "error" in str(events)


async def test_usage_that_the_operator_forced_on_sglang_stays(http):
    with servers.sglang("--stream-response-default-include-usage") as direct, servers.rerail(direct) as (url, _):
        for path, body in (("/v1/chat/completions", HI), ("/v1/completions", ONE_TWO)):
            _, events = await assert_same_fields(
                http, direct, url, path, body | {"stream": True, "model": servers.MODEL}
            )
            assert events[-1]["usage"]["completion_tokens"] == 4


async def test_a_call_comes_through_the_engines_tool_parser(served):
    asking = {"prompt": "Weather in Paris?", "history": SHOWN_CALL * 2, "tools": CITY, "sampling": GREEDY}
    replies = await on_each(CHAT_APIS, lambda api, stream: say(api, served.url, stream=stream, max_tokens=50, **asking))
    for got in replies.values():
        assert (got.calls, got.reason, got.note) == ([("get_weather", '{"city": "Paris"}')], "tool_calls", None)
