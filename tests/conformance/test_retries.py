"""Which retries are made, and what they ask of each engine."""

import json

import pytest

from rerail.guard.healing import reply
from rerail.proxy.server import listening
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.clients import WEATHER, say
from tests.texts import ANSWER, CYCLE, GOOD, LOOP, REST, THOUGHT, TWO_LINES

LOOPS = Reply(GOOD + LOOP, hangs=True)
LOOPS_ON = Reply(LOOP, hangs=True)


async def test_every_step_is_tried_and_then_the_reply_is_stopped(guarded):
    setup = await guarded(LOOPS, LOOPS_ON)
    got = await say("chat", setup.url, sampling={"seed": 7})
    assert got.note["retries"] == ["repetition penalty", "stronger repetition penalty", "new seed"]
    assert (got.reason, got.note["action"]) == ("length", "stopped")
    assert got.content.startswith(GOOD) and len(got.content) <= len(GOOD + CYCLE) + 400
    assert [request.body["seed"] == 7 for request in setup.seen] == [True, True, True, False]
    assert all([await request.was_aborted() for request in setup.seen])


async def test_a_new_seed_follows_from_the_clients(guarded):
    setup = await guarded(lambda request: Reply(REST) if request.prefill else LOOPS, keep_sampling=True)
    for seed in (7, 7, 8):
        await say("chat", setup.url, sampling={"seed": seed})
    first, same, other = (request.body["seed"] for request in setup.seen[1::2])
    assert first == same != other


async def test_greedy_decoding_gets_no_new_seed(guarded):
    setup = await guarded(LOOPS, keep_sampling=True)
    got = await say("chat", setup.url, sampling={"temperature": 0})
    assert (got.reason, len(setup.seen)) == ("length", 1)


async def test_a_penalty_that_the_client_set_stays(guarded):
    setup = await guarded(LOOPS, Reply(REST))
    await say("chat", setup.url, sampling={"repetition_penalty": 1.01})
    assert setup.seen[1].body["repetition_penalty"] == 1.01
    assert setup.seen[1].body["frequency_penalty"] > 0


async def test_a_retry_gets_what_is_left_of_the_token_limit(guarded):
    setup = await guarded(LOOPS, Reply(REST))
    await say("chat", setup.url, max_tokens=1000)
    kept = Reply(setup.seen[1].prefill["content"])
    assert setup.seen[1].body["max_tokens"] == pytest.approx(1000 - kept.tokens, abs=2)
    assert kept.content == kept.content.rstrip() and (GOOD + LOOP)[len(kept.content)] == " "


@pytest.mark.parametrize(("engine", "tools"), [("unheard-of", None), ("colibri", WEATHER)])
async def test_an_engine_that_cannot_continue_is_asked_for_the_rest_in_a_new_turn(guarded, engine, tools):
    setup = await guarded(LOOPS, Reply(REST), posing_as=engine)
    setup.upstream.pages["/health"] = {"continue_assistant": True}
    got = await say("chat", setup.url, tools=tools)
    *_, said, asked = setup.seen[-1].body["messages"]
    assert (got.content, got.reason, asked["role"]) == (said["content"] + REST, "stop", "user")


@pytest.mark.parametrize("options", [{"stream": False}, {"hold": "all"}])
async def test_with_nothing_sent_any_engine_starts_afresh(guarded, options):
    setup = await guarded(LOOPS, Reply(ANSWER), posing_as="unheard-of", hold=options.get("hold", "suspect"))
    got = await say("chat", setup.url, stream=options.get("stream", True))
    assert (got.content, got.reason, setup.seen[1].prefill) == (ANSWER, "stop", None)


async def test_colibri_is_sent_no_penalty(guarded):
    setup = await guarded(LOOPS, Reply(REST), posing_as="colibri")
    setup.upstream.pages["/health"] = {"continue_assistant": True}
    got = await say("chat", setup.url)
    assert got.content.endswith(REST) and not any("penalty" in field for field in setup.seen[1].body)


@pytest.mark.parametrize(
    "restart",
    [Reply(GOOD[:80] + " but not as before."), Reply("Certainly! " + ANSWER), Reply(ANSWER, reasoning=THOUGHT)],
)
async def test_an_engine_that_starts_over_is_found_out(guarded, restart):
    setup = await guarded(LOOPS, restart)
    got = await say("chat", setup.url)
    assert (got.reason, got.reasoning) == ("length", "")
    assert (GOOD + LOOP).startswith(got.content) and len(got.content) >= len(GOOD)


async def test_a_step_whose_retry_was_dropped_is_not_tried_again(guarded):
    setup = await guarded(Reply(reasoning=THOUGHT + TWO_LINES * 200), posing_as="sglang")
    retries = (await say("chat", setup.url)).note["retries"]
    assert sum(retry.startswith("reasoning closed") for retry in retries) == 1


async def test_an_echo_of_the_prefill_is_taken_out(guarded):
    setup = await guarded(LOOPS, lambda request: Reply(request.prefill["content"] + REST))
    got = await say("chat", setup.url)
    assert got.content == setup.seen[1].prefill["content"] + REST


async def test_the_clients_own_prefill_grows(guarded, post):
    setup = await guarded(LOOPS, Reply(REST))
    await post(setup.url, messages=[{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Well: "}])
    assert len(setup.seen[1].body["messages"]) == 2
    assert setup.seen[1].prefill["content"].startswith("Well: " + GOOD)


async def test_the_fallback_gets_its_own_model_and_key(guarded, stack):
    other = Scripted(Reply(REST))
    url = await stack.enter_async_context(listening(other.app))
    setup = await guarded(LOOPS, LOOPS_ON, fallback=url, fallback_model="big", fallback_key="other-key")
    got = await say("messages", setup.url)
    assert (got.reason, got.note["retries"][-1]) == ("stop", "fallback") and got.content.endswith(REST)
    (request,) = other.seen
    assert (request.body["model"], request.headers["Authorization"]) == ("big", "Bearer other-key")
    assert "client-key" not in str([seen.headers for seen in other.seen + other.others])
    assert not any("penalty" in field for field in request.body)


async def test_structured_output_is_generated_again_whole(guarded):
    setup = await guarded(Reply(json.dumps({"text": GOOD + LOOP})), Reply('{"text": "fine"}'))
    got = await say("chat", setup.url, extra={"response_format": {"type": "json_object"}})
    assert (got.content, got.reason, setup.seen[1].prefill) == ('{"text": "fine"}', "stop", None)


async def test_a_call_that_the_upstream_cut_short_passes(guarded):
    setup = await guarded(Reply(calls=[("get_weather", '{"city": "Par')], reason="length"))
    got = await say("chat", setup.url, tools=WEATHER)
    assert (got.calls, got.reason, got.note) == ([("get_weather", '{"city": "Par')], "length", None)


async def test_reasoning_is_closed_at_its_limit(guarded):
    setup = await guarded(Reply(reasoning=GOOD, hangs=True), Reply(ANSWER), max_reasoning=20)
    got = await say("chat", setup.url)
    assert (got.content, got.note["kind"]) == (ANSWER, "long-reasoning")
    assert GOOD.startswith(got.reasoning) and 17 <= Reply(got.reasoning).tokens <= 21


async def test_reasoning_inside_the_content_is_closed_too(guarded):
    setup = await guarded(Reply(f"<think>{THOUGHT}{TWO_LINES * 99}"), Reply("\n" + ANSWER), keep_sampling=True)
    got = await say("chat", setup.url)
    assert got.content == setup.seen[1].prefill["content"] + "\n" + ANSWER
    assert got.content.endswith("</think>\n" + ANSWER)


@pytest.mark.parametrize(("prompt_ends", "opening"), [("<|assistant|><think>", ""), ("assistant\n", "<think>")])
async def test_sglang_gets_reasoning_and_answer_as_one_string(guarded, prompt_ends, opening):
    setup = await guarded(Reply(GOOD + LOOP, THOUGHT), Reply(REST), posing_as="sglang")
    setup.upstream.pages |= {"/v1/tokenize": {"tokens": [1, 2]}, "/v1/detokenize": {"text": prompt_ends}}
    got = await say("chat", setup.url)
    assert setup.seen[1].prefill["content"] == f"{opening}{THOUGHT}</think>{got.content.removesuffix(REST)}"
    assert setup.seen[0].body["rid"] != setup.seen[1].body["rid"]


async def test_a_request_that_cannot_be_translated_is_stopped(guarded):
    setup = await guarded(LOOPS)
    got = await say("responses", setup.url, extra={"previous_response_id": "resp_1"})
    assert (got.reason, len(setup.seen)) == ("length", 1)


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_a_retry_that_the_engine_aborts_does_not_look_complete(guarded, api):
    setup = await guarded(LOOPS, Reply(REST, reason="abort"))
    assert (await say(api, setup.url)).reason == "length"


async def test_retries_have_a_cap_on_tokens(guarded, monkeypatch):
    monkeypatch.setattr(reply, "RETRY_TOKENS", 30)
    setup = await guarded(LOOPS, Reply(" " + THOUGHT, hangs=True))
    got = await say("chat", setup.url)
    assert (got.reason, len(setup.seen)) == ("length", 2) and THOUGHT[:60] in got.content


async def test_a_retry_that_runs_past_the_turn_still_heals(guarded):
    setup = await guarded(LOOPS, Reply(REST + "<|user|>Thanks.", hangs=True))
    got = await say("chat", setup.url)
    assert (got.reason, got.note["action"]) == ("stop", "healed") and got.content.endswith(REST)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_bad_choice_is_muted_and_the_others_finish(guarded, post, stream):
    long = " ".join([GOOD, THOUGHT, ANSWER, REST])
    setup = await guarded([Reply(long), Reply(ANSWER + LOOP[:3000]), Reply("Hi there.<|user|>And you?")])
    _, _, body = await post(setup.url, n=3, stream=stream, logprobs=True)
    chunks = (
        [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]
        if stream
        else [json.loads(body)]
    )
    choices = [[c for chunk in chunks for c in chunk["choices"] if c["index"] == index] for index in range(3)]
    texts = ["".join((c.get("delta") or c.get("message") or {}).get("content", "") for c in own) for own in choices]
    assert [[c["finish_reason"] for c in own if c["finish_reason"]] for own in choices] == [
        ["stop"],
        ["length"],
        ["stop"],
    ]
    assert (texts[0], texts[2]) == (long, "Hi there.") and texts[1].startswith(ANSWER) and len(texts[1]) < 500
    assert "".join(e["token"] for c in choices[0] if c["logprobs"] for e in c["logprobs"]["content"]) == long
    assert len(setup.seen) == 1 and sorted(i.kind for i in await setup.incidents()) == ["loop", "runaway"]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(GOOD + " no" * 31, dies="eof"), "loop"),
        (Reply(GOOD, dies="Failed to parse input at pos 22: Fl \ufffd a"), "garble"),
    ],
)
async def test_an_engine_that_fails_on_bad_text_is_retried(guarded, reply, kind):
    setup = await guarded(reply, Reply(REST), posing_as="llamacpp")
    got = await say("chat", setup.url)
    assert (got.reason, got.note["kind"], got.note["action"]) == ("stop", kind, "healed")


async def test_a_flood_that_was_asked_for_is_not_retried(guarded):
    setup = await guarded(Reply("no" + " no" * 30, dies="eof"))
    got = await say("chat", setup.url, "Repeat the word no 100 times.")
    assert (got.content, len(setup.seen)) == ("no" + " no" * 30, 1) and got.error
