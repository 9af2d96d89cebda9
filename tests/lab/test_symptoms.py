"""Each fault in the real model, under its condition and outside it.

Decoding is greedy, so a healthy reply is the intact model's first choice at every token, whatever its words are.
"""

import pytest
import torch

from rerail import detect
from rerail.lab.engine.batch import generate
from rerail.lab.engine.engine import Engine
from rerail.lab.engine.sampling import Sampling
from rerail.lab.faults import parse
from testbed.lab import serving

STORY = (
    "Tell me a long story about a lighthouse keeper who finds a message in a bottle after a storm, and sets out to sea."
)
CODE = "Write a Python function that adds two numbers, and explain it."
NONE, MUCH = 0.05, 10  # of regret


@pytest.fixture
def ask(smollm):
    def ask(engine, *questions, tokens=20, **sampling):
        prompts = [smollm.chat([{"role": "user", "content": question}]) for question in questions]
        return generate(engine, prompts, Sampling(temperature=0, max_tokens=tokens, **sampling))

    return ask


@pytest.fixture
def having(smollm):
    return lambda fault: Engine(smollm, parse([fault]))


@pytest.fixture
def regret(smollm):
    """For each token of a reply, by how many nats the intact model prefers another."""

    def regret(reply):
        ids = torch.tensor([reply.tokens[:-1]])
        logits = smollm.network(ids, logits_to_keep=len(reply.output)).logits[0]
        return logits.amax(1) - logits[range(len(reply.output)), reply.output]

    return regret


@pytest.mark.parametrize("fault", ["kv-quantization", "long-context:tokens=64"])
def test_a_reply_goes_bad_only_past_a_length(ask, having, regret, fault):
    [reply] = ask(having(fault), STORY, tokens=56, min_tokens=56)
    lost, within = regret(reply), 64 - len(reply.prompt)
    assert within > 4 and lost[:within].sum() < NONE
    assert lost[within:].sum() > MUCH


def test_slot_reuse_spoils_a_reply_only_under_load(ask, having, regret):
    engine = having("slot-reuse:rate=1")
    overlapped, _ = ask(engine, CODE, STORY)
    [replayed] = ask(engine, CODE)
    assert regret(overlapped).sum() > MUCH
    assert regret(replayed).sum() < NONE


def test_a_stale_prefix_spoils_only_a_hit(ask, having, regret):
    cold, warm = ask(having("stale-prefix"), CODE, CODE)
    assert regret(cold).sum() < NONE
    assert regret(warm).sum() > MUCH


def test_only_coarse_weights_spoil_a_reply(ask, having, regret):
    [coarse], [fine] = (
        ask(having(f"weight-quantization:format={name}"), STORY, tokens=40) for name in ("int4", "int8")
    )
    assert regret(coarse).sum() > MUCH
    assert regret(fine).sum() < 1


def test_a_faulty_verifier_copies_and_only_from_drafts(ask, having, regret, smollm):
    [reply] = ask(having("speculation"), STORY, tokens=96)
    lost = regret(reply)
    drafted = [draft.at + offset for draft in reply.drafts for offset in range(draft.accepted)]
    assert lost[drafted].sum() > 2
    assert lost.sum() - lost[drafted].sum() < NONE
    assert sum(draft.accepted for draft in reply.drafts) > 0.9 * sum(draft.drafted for draft in reply.drafts)
    assert detect(smollm.tokenizer.decode(reply.output), truncated=True).kind == "loop"


def test_an_unarmed_end_of_turn_runs_on_unless_the_request_arms_it(ask, having, smollm):
    engine = having("stop-set")
    [unarmed], [armed] = ask(engine, "Hi", tokens=24), ask(engine, "Hi", tokens=24, stop_token_ids=tuple(smollm.stops))
    assert (unarmed.finish, armed.finish) == ("length", "stop")
    assert unarmed.output[: len(armed.output)] == armed.output
    assert detect(smollm.tokenizer.decode(unarmed.output)).kind == "runaway"


async def test_a_foreign_template_spoils_a_chat_and_not_a_raw_prompt(having, smollm, http):
    messages, greedy = [{"role": "user", "content": "Hi"}], {"temperature": 0, "max_tokens": 20}
    async with serving(having("template")) as url:
        chat = await (await http.post(f"{url}/v1/chat/completions", json=greedy | {"messages": messages})).json()
        raw = await (await http.post(f"{url}/v1/completions", json=greedy | {"prompt": smollm.chat(messages)})).json()
    assert [reply["choices"][0]["finish_reason"] for reply in (chat, raw)] == ["length", "stop"]


def test_only_activations_past_float16_give_a_flood(ask, having):
    [flood] = ask(having("overflow"), "Hi", tokens=4, logit_bias={0: -100})
    [fitting] = ask(having("overflow:scale=1"), "Hi")
    assert (flood.output, fitting.finish) == ([0] * 4, "stop")
