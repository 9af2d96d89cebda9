"""Failures that span the turns of an agent, draft acceptance, and settings by model."""

import json

import pytest

from rerail.guard.engines.drafts import Drafts, Window
from testbed.dialects import Reply
from tests.clients import say
from tests.texts import ANSWER, CYCLE, GOOD, LOOP, REST, THOUGHT, TWO_LINES, salad
from tests.waiting import until


@pytest.mark.parametrize(("earlier", "degenerate"), [(GOOD + LOOP, True), (GOOD, False)], ids=["bad", "good"])
async def test_an_incident_says_when_the_history_held_a_loop(guarded, earlier, degenerate):
    setup = await guarded(Reply(ANSWER + LOOP), mode="stop")
    await say(
        "chat", setup.url, history=[{"role": "user", "content": "Go."}, {"role": "assistant", "content": earlier}]
    )
    assert await setup.incidents() and (await setup.outcomes())[0].degenerate_history == degenerate
    assert setup.seen[0].body["messages"][1]["content"] == earlier


BAD_THOUGHT = f"{THOUGHT}{TWO_LINES * 50}\n{ANSWER}"
BAD_REPLIES = {
    "chat": [{"role": "assistant", "content": GOOD + LOOP, "reasoning_content": BAD_THOUGHT}],
    "api_chat": [{"role": "assistant", "content": GOOD + " " + salad(), "thinking": BAD_THOUGHT}],
    "messages": [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": BAD_THOUGHT, "signature": ""},
                {"type": "text", "text": GOOD + LOOP},
            ],
        }
    ],
    "responses": [
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": BAD_THOUGHT}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": GOOD + LOOP}]},
    ],
}


@pytest.mark.parametrize("api", BAD_REPLIES)
async def test_history_is_cleaned_the_same_way_on_every_turn(guarded, api):
    setup = await guarded(Reply(ANSWER), clean_history=True)
    pasted = {"type": "message"} if api == "responses" else {}
    pasted |= {"role": "user", "content": "What is this? " + "abc " * 2000}
    history = [{"role": "user", "content": "Go."}, *BAD_REPLIES[api]]
    await say(api, setup.url, history=history)
    await say(api, setup.url, history=[*history, pasted, {"role": "assistant", "content": REST}])
    first, second = (request.body.get("messages") or request.body["input"] for request in setup.seen)
    cleaned = json.dumps(first[:-1])
    assert len(cleaned) < 2000 and cleaned.count(CYCLE) <= 2
    assert GOOD[:300] in cleaned and THOUGHT in cleaned and ANSWER in cleaned
    assert second[: len(history) + 1] == [*first[:-1], pasted]


async def test_models_have_settings_of_their_own(guarded):
    models = {
        "glm-*": {"markers": ["<STOP>"], "defaults": {"top_p": 0.9, "seed": 1}, "overrides": {"temperature": 0.6}},
        "glm-eval": {"mode": "observe"},
    }
    setup = await guarded(Reply("Hello there.<STOP>And on it goes.<|user|>Hi"), posing_as="ollama", models=models)
    asked = {"temperature": 0, "seed": 5}
    assert (await say("chat", setup.url, model="GLM-4.7", sampling=asked)).content == "Hello there."
    assert (await say("api_chat", setup.url, model="glm-5", sampling=asked)).content == "Hello there."
    assert (await say("chat", setup.url, model="qwen", sampling=asked)).content.endswith("goes.")
    assert (await say("chat", setup.url, model="glm-eval")).content.endswith("Hi")
    chat, native, other, _ = (request.body for request in setup.seen)
    for sampling in (chat, native["options"]):
        assert (sampling["temperature"], sampling["top_p"], sampling["seed"]) == (0.6, 0.9, 5)
    assert other["temperature"] == 0 and "top_p" not in other


def vllm_metrics(drafted, accepted):
    return (
        "# TYPE vllm:spec_decode_num_draft_tokens_total counter\n"
        f'vllm:spec_decode_num_draft_tokens_total{{engine="0",model_name="m"}} {drafted:.1f}\n'
        f'vllm:spec_decode_num_accepted_tokens_total{{engine="0",model_name="m"}} {accepted:.1f}\n'
        'vllm:spec_decode_num_accepted_tokens_per_pos_total{position="0"} 5.0\n'
    )


def test_acceptance_counts_only_against_a_lower_baseline():
    drafts = Drafts()
    assert not drafts.looks_like_a_loop(1.0)
    for totals in ((1000, 990), (2000, 1690), (2500, 2189)):
        assert drafts.read_metrics(vllm_metrics(*totals))
    assert (drafts.baseline, drafts.recent) == pytest.approx((0.7, 0.998))
    assert drafts.looks_like_a_loop(drafts.recent) and not drafts.looks_like_a_loop(0.9)
    assert not drafts.read_metrics("vllm:num_requests_running 1.0\n")


def test_a_requests_acceptance_is_that_of_its_latest_drafts():
    window = Window()
    for totals in ((10, 2), (200, 100), (240, 140), (280, 180)):
        window.add(*totals)
    assert window.rate == 1


async def test_acceptance_is_attached_to_an_incident_and_never_cuts_alone(guarded, monkeypatch):
    monkeypatch.setattr("rerail.embed.driver.TICK", 0.01)
    monkeypatch.setattr("rerail.proxy.app._METRICS_EVERY", 0.01)
    monkeypatch.setattr(Drafts, "baseline", 0.7)
    setup = await guarded(Reply(GOOD, pause=0.001), Reply(GOOD + LOOP), posing_as="sglang", mode="stop")
    setup.upstream.pages["/metrics"] = 'sglang:spec_accept_rate{tp_rank="0"} 0.995\n'
    assert (await say("chat", setup.url)).content == GOOD
    await until(lambda: setup.proxy.upstream.drafts.recent)
    await say("chat", setup.url)
    outcome = (await setup.outcomes())[1]
    assert outcome.failure and outcome.draft_acceptance == pytest.approx(0.995)
