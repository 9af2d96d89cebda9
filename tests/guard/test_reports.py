"""The four public reports that rerail was made for, rebuilt in shape."""

import pytest

from testbed.dialects import Reply
from tests.clients import WEATHER, say
from tests.texts import ANSWER, CHINESE, GOOD, THOUGHT, TWO_LINES, salad

HISTORY = [{"role": "user", "content": "为什么服务会崩溃？"}, {"role": "assistant", "content": "我先看一下日志。"}]
GREETING = "Hello! How can I help you today?"
SELF_TALK = " Paris.\n\nThe user wants a capital. We should answer briefly. We have answered. Now what? We"


@pytest.mark.parametrize("api", ["chat", "messages"])
async def test_salad_on_a_cached_prefix(guarded, api):
    def engine(request):
        return Reply("先修改启动脚本。") if "cache_salt" in request.body else Reply(CHINESE + salad(), hangs=True)

    setup = await guarded(engine, posing_as="sglang")
    got = await say(api, setup.url, "请解释原因。", history=HISTORY)
    first, retry = setup.seen
    assert (got.reason, got.note["kind"], got.note["retries"]) == ("stop", "garble", ["prefix cache bypassed"])
    assert got.content == retry.prefill["content"] + "先修改启动脚本。"
    assert got.content.startswith(CHINESE[:-100]) and len(got.content) <= len(CHINESE) + 400
    assert (retry.path, retry.body["continue_final_message"]) == ("/v1/chat/completions", True)
    if api == "chat":
        assert [other.body for other in setup.upstream.others if "abort" in other.path] == [{"rid": first.body["rid"]}]

    await say(api, setup.url, "然后呢？", history=[*HISTORY, *HISTORY])
    assert [request.body["cache_salt"] for request in setup.seen[2:]] == [retry.body["cache_salt"]]
    await say(api, setup.url, "Another conversation.")
    assert "cache_salt" not in setup.seen[3].body


async def test_agents_that_open_alike_do_not_retry_into_one_cache(guarded):
    def engine(request):
        return Reply("好的。") if "cache_salt" in request.body else Reply(CHINESE + salad(), hangs=True)

    replicas = [await guarded(engine, posing_as="sglang") for _ in range(2)]
    for replica in replicas:
        await say("chat", replica.url, "请解释原因。", history=HISTORY)
    assert len({replica.seen[-1].body["cache_salt"] for replica in replicas}) == 2


@pytest.mark.parametrize("keep_sampling", [False, True])
@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp"])
async def test_two_lines_of_reasoning_without_end(guarded, engine, keep_sampling):
    def model(request):
        prefill = request.prefill
        still_thinking = {
            "vllm": not prefill,
            "sglang": not prefill or "</think>" not in prefill["content"],
            "llamacpp": request.body.get("continue_final_message") != "content",
        }
        thought = ("" if prefill else THOUGHT) + TWO_LINES * 260
        return Reply(reasoning=thought, hangs=True) if still_thinking[engine] else Reply(ANSWER)

    setup = await guarded(model, posing_as=engine, keep_sampling=keep_sampling)
    got = await say("chat", setup.url, sampling={"temperature": 1, "top_p": 0.95})
    assert (got.content, got.reason, got.note["retries"][-1]) == (ANSWER, "stop", "reasoning closed")
    assert got.reasoning.startswith(THOUGHT) and len(got.reasoning) <= len(THOUGHT) + len(TWO_LINES) + 400
    assert got.reasoning in "".join(setup.seen[-1].prefill.values())
    for request in setup.seen if keep_sampling else setup.seen[-1:]:
        assert not any("penalty" in field or "dry" in field for field in request.body)
        assert (request.body["temperature"], request.body["top_p"]) == (1, 0.95)


@pytest.mark.parametrize(
    "split", [None, list, lambda text: [text] if text else []], ids=["tokens", "characters", "one"]
)
@pytest.mark.parametrize(
    "marker",
    [
        "<|user|>",
        "<|observation|>",
        "<|im_end|>\n<|im_start|>user\n",
        "<|eot_id|>",
        "<end_of_turn>",
        "<｜User｜>",
        "[INST]",
    ],
)
async def test_invented_turns_after_a_greeting(guarded, marker, split):
    setup = await guarded(Reply(f"{GREETING}{marker}Tell me a joke.", hangs=True, split=split), posing_as="colibri")
    got = await say("chat", setup.url, "Hi", extra={"stop": ["END"]})
    assert (got.content, got.reason) == (GREETING, "stop")
    assert [request.body["stop"] for request in setup.seen] == [["END"]]
    assert await setup.seen[0].was_aborted()


async def test_markers_before_the_first_content_are_dropped(guarded):
    setup = await guarded(Reply(f"<|user|><|assistant|>{GREETING}<|user|>Thanks.", split=list))
    got = await say("chat", setup.url, "Hi")
    assert (got.content, got.reason) == (GREETING, "stop")


@pytest.mark.parametrize(
    "reply",
    [
        Reply("GLM opens a turn with `<|user|>`, and then the text follows. " + GOOD),
        Reply("Like this:\n```\n<|user|>\nHi<|assistant|>\n```\nThat is all."),
        Reply(calls=[("get_weather", '{"city": "<|user|>Paris<|assistant|> and more"}')]),
    ],
)
async def test_a_quoted_marker_clips_nothing(guarded, reply):
    setup = await guarded(reply)
    got = await say("chat", setup.url, tools=WEATHER)
    assert (got.content, got.calls, got.note) == (reply.content, reply.calls, None)


@pytest.mark.parametrize("bad", [SELF_TALK + " answer" * 4000, "," * 8000], ids=["self-talk", "commas"])
async def test_a_bare_prompt_goes_through_the_chat_template(guarded, bad):
    setup = await guarded(Reply(bad, hangs=True), Reply("Paris.", reasoning="Easy."))
    got = await say(
        "completions", setup.url, "What is the capital of France?", stream=False, sampling={"temperature": 0}
    )
    assert (got.content, got.reason, got.note["retries"]) == ("Paris.", "stop", ["chat template"])
    assert setup.seen[1].body["messages"] == [{"role": "user", "content": "What is the capital of France?"}]
    incident = (await setup.incidents())[0]
    assert "/v1/chat/completions" in incident.advice and "base" not in incident.advice


async def test_a_base_model_starts_afresh_and_is_pointed_out(guarded):
    retries = ["chat template (dropped: status 400)", "repetition penalty"]
    no_template = Reply("This tokenizer defines no chat template.", status=400)
    setup = await guarded(Reply(SELF_TALK + " answer" * 4000, hangs=True), no_template, Reply(" Paris."))
    got = await say(
        "completions", setup.url, "What is the capital of France?", stream=False, sampling={"temperature": 0}
    )
    assert (got.content, got.reason, got.note["retries"]) == (" Paris.", "stop", retries)
    incident = (await setup.incidents())[0]
    assert "instruct checkpoint" in incident.advice and "/v1/chat" not in incident.advice
