"""Every API, streamed and whole, through every driver, against a scripted upstream."""

import json

import pytest

from testbed.dialects import PROMPT_TOKENS, Reply
from tests.clients import APIS, WEATHER, say
from tests.texts import ANSWER, CYCLE, GOOD, LOOP, REST, THOUGHT, TWO_LINES, salad

TURNS = [api for api in APIS if api != "completions"]
WITH_TOOLS = [api for api in TURNS if api != "api_generate"]
PARIS = ("get_weather", '{"city": "Paris"}')
LOOPING_CALL = ("get_weather", json.dumps({"city": LOOP}))

pytestmark = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def kept_by(request):
    """The text that a retry asks the engine to continue."""
    if "messages" in request.body:
        return request.prefill["content"]
    return request.body["prompt"].partition("<assistant>")[2]


@pytest.mark.parametrize("api", APIS)
async def test_a_healthy_reply_is_unchanged(guarded, api, stream):
    thought, calls = THOUGHT if api in TURNS else "", [PARIS] if api in WITH_TOOLS else []
    reply = Reply(GOOD, thought, calls)
    setup = await guarded(reply)
    got = await say(api, setup.url, stream=stream, tools=WEATHER if calls else None)
    assert (got.content, got.reasoning, got.calls, got.note) == (GOOD, thought, calls, None)
    assert (got.reason, got.usage) == ("tool_calls" if calls else "stop", (PROMPT_TOKENS, reply.tokens))
    assert len(setup.seen) == 1 and not await setup.incidents()


@pytest.mark.parametrize("bad", [LOOP, " " + salad()], ids=["loop", "garble"])
@pytest.mark.parametrize("api", APIS)
async def test_a_bad_reply_is_healed_from_what_the_client_has(guarded, api, stream, bad):
    setup = await guarded(Reply(GOOD + bad, hangs=True), Reply(REST))
    got = await say(
        api, setup.url, "<|user|>Tell me.<assistant>" if api == "completions" else "Tell me.", stream=stream
    )
    assert (got.reason, got.note["action"], len(got.note["retries"])) == ("stop", "healed", 1)
    if got.note["retries"] == ["new seed"] and not stream:
        assert got.content == REST  # nothing was sent, so it began afresh
    else:
        assert got.content == kept_by(setup.seen[1]) + REST
        assert got.content.startswith(GOOD[:-100])
        assert len(got.content) <= len(GOOD + REST) + 400
    if setup.seen[0].body.get("stream"):
        assert await setup.seen[0].was_aborted()
    assert got.usage[1] == pytest.approx(Reply(got.content).tokens, rel=0.05)
    assert got.note["discarded_tokens"] > 0


@pytest.mark.parametrize("api", APIS)
async def test_a_stopped_reply_keeps_its_good_text_and_ends_in_length(guarded, api, stream):
    setup = await guarded(Reply(GOOD + LOOP, hangs=True), mode="stop")
    got = await say(api, setup.url, stream=stream)
    assert (got.reason, got.note["kind"], got.note["action"], got.note["retries"]) == ("length", "loop", "stopped", [])
    assert got.content.startswith(GOOD) and len(got.content) <= len(GOOD + CYCLE) + 400
    assert len(setup.seen) == 1


@pytest.mark.parametrize("api", TURNS)
async def test_a_loop_in_reasoning_ends_in_an_answer(guarded, api, stream):
    looping, engine = Reply(reasoning=THOUGHT + TWO_LINES * 200, hangs=True), "ollama" if "api_" in api else "vllm"
    setup = await guarded(looping, Reply(ANSWER), keep_sampling=True, posing_as=engine)
    got = await say(api, setup.url, stream=stream)
    assert (got.content, got.reason) == (ANSWER, "stop")
    assert len(got.reasoning) <= len(THOUGHT) + 3 * len(TWO_LINES)


@pytest.mark.parametrize("api", TURNS)
async def test_a_runaway_ends_normally_at_its_marker(guarded, api, stream):
    setup = await guarded(Reply("Hello! How can I help?<|user|>What is 2+2?<|assistant|>4" + GOOD, hangs=True))
    got = await say(api, setup.url, "Hi", stream=stream)
    assert (got.content, got.reason) == ("Hello! How can I help?", "stop")
    assert (got.note["kind"], got.note["action"]) == ("runaway", "stopped")
    assert len(setup.seen) == 1


@pytest.mark.parametrize("api", WITH_TOOLS)
async def test_a_leak_is_cleaned_and_the_rest_survives(guarded, api, stream):
    setup = await guarded(Reply("<|assistant|>" + GOOD, THOUGHT, [PARIS]))
    got = await say(api, setup.url, stream=stream, tools=WEATHER)
    assert (got.content, got.reasoning, got.calls, got.reason) == (GOOD, THOUGHT, [PARIS], "tool_calls")
    assert (got.note["kind"], got.note["action"]) == ("leak", "cleaned")


@pytest.mark.parametrize("api", WITH_TOOLS)
async def test_a_bad_call_is_generated_again_whole(guarded, api, stream):
    setup = await guarded(Reply("Let me look.", THOUGHT, [PARIS, LOOPING_CALL]), Reply(calls=[PARIS]))
    got = await say(api, setup.url, stream=stream, tools=WEATHER)
    assert (got.content, got.reasoning, got.calls, got.reason) == ("Let me look.", THOUGHT, [PARIS], "tool_calls")
    assert got.note["action"] == "healed"
    assert setup.seen[1].body["tools"][0]["function"]["name"] == "get_weather"


@pytest.mark.parametrize("api", WITH_TOOLS)
async def test_a_stopped_reply_has_no_half_call(guarded, api, stream):
    setup = await guarded(Reply("Let me look.", calls=[LOOPING_CALL]), mode="stop")
    got = await say(api, setup.url, stream=stream, tools=WEATHER)
    assert (got.content, got.calls, got.reason) == ("Let me look.", [], "length")


@pytest.mark.parametrize("api", TURNS)
async def test_an_empty_reply_is_retried(guarded, api, stream):
    setup = await guarded(Reply(), Reply(ANSWER))
    got = await say(api, setup.url, stream=stream)
    assert (got.content, got.reason, got.note["kind"], got.note["action"]) == (ANSWER, "stop", "empty", "healed")


@pytest.mark.parametrize("api", APIS)
async def test_with_nothing_good_the_reply_is_the_apis_error(guarded, api, stream):
    setup = await guarded(Reply("!" * 20_000, hangs=True))
    got = await say(api, setup.url, stream=stream)
    assert "nothing good" in got.error and got.content == ""
    assert 2 <= len(setup.seen) <= 7


@pytest.mark.parametrize("dies", ["eof", "reset", "the GPU fell off the bus"])
@pytest.mark.parametrize("api", APIS)
async def test_an_upstream_that_dies_gives_the_text_so_far_and_an_error(guarded, api, stream, dies):
    setup = await guarded(Reply(GOOD, dies=dies))
    got = await say(api, setup.url, stream=stream)
    assert got.reason is None
    assert got.error and (dies in got.error or " " not in dies)
    assert got.content == (GOOD if stream else "")


@pytest.mark.parametrize("api", APIS)
async def test_an_upstream_that_is_down_gives_an_error(guard_for, unused_tcp_port, api, stream, driver):
    setup = await guard_for(f"http://127.0.0.1:{unused_tcp_port}")
    error = (await say(api, setup.url, stream=stream)).error
    assert error and ("cannot reach its upstream" in error or driver != "proxy")
