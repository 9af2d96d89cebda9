import random
from collections import Counter

import pytest
import torch

from rerail.lab.engine.batch import generate
from rerail.lab.engine.engine import Engine
from rerail.lab.engine.ledger import Ledger
from rerail.lab.engine.sampling import Sampling, adjusted, draw
from rerail.lab.engine.sequence import Sequence
from rerail.lab.faults import parse
from testbed.lab import logits_along

GREEDY = Sampling(temperature=0, max_tokens=40)
SHARED = "All of these begin with the same two pages. "
TEXTS = ["a", SHARED + "one two one two one", SHARED + "x" * 70, "abcabcabcabcabca", SHARED[:32]]


def transformers_own(model, prompt, **options):
    ids = torch.tensor([prompt])
    output = model.network.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)
    return output[0, len(prompt) :].tolist()


@pytest.mark.parametrize("faults", [[], ["speculation:verifier=correct,ngram=1"]])
@pytest.mark.parametrize("prefix_cache", [True, False])
def test_greedy_output_is_that_of_transformers(model, faults, prefix_cache):
    prompts = [model.encode(text) for text in TEXTS]
    expected = [transformers_own(model, prompt, max_new_tokens=40) for prompt in prompts]
    engine = Engine(model, parse(faults), chunk=48, prefix_cache=prefix_cache)
    for _ in ("cold", "warm"):
        replies = generate(engine, prompts, GREEDY)
        assert [reply.output for reply in replies] == expected
    assert [reply.cached for reply in replies] == ([0, 48, 112, 0, 16] if prefix_cache else [0] * 5)
    assert bool(faults) == (
        0 < engine.counts["spec_decode_num_accepted_tokens"] < engine.counts["spec_decode_num_draft_tokens"]
    )


def test_so_is_the_real_models_with_a_warm_cache_and_speculation(smollm):
    prompt = smollm.chat([{"role": "user", "content": "Repeat this: the quick brown fox jumps over the lazy dog."}])
    expected = transformers_own(smollm, prompt, max_new_tokens=16)
    engine = Engine(smollm, parse(["speculation:verifier=correct"]))
    cold, warm = generate(engine, [prompt, prompt], Sampling(temperature=0, max_tokens=16))
    assert cold.output == warm.output == expected
    assert (cold.cached, warm.cached) == (0, 32)
    assert any(draft.accepted for draft in warm.drafts)


def test_forced_logits_are_those_of_one_pass(model):
    prompt, continuation = model.encode(SHARED), model.encode("and then it goes on")
    expected = model.network(torch.tensor([prompt + continuation])).logits[0, len(prompt) - 1 : -1]
    logits = logits_along(Engine(model, chunk=16), prompt, continuation)
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)


def test_a_seed_gives_the_same_reply_in_company_and_with_speculation(llama):
    prompts = [llama.encode(text) for text in TEXTS[1:]]
    sampling = Sampling(temperature=0.3, top_k=5, seed=7, max_tokens=40, frequency_penalty=0.1)
    [alone] = generate(Engine(llama), prompts[:1], sampling)
    drafting = Engine(llama, parse(["speculation:verifier=correct,ngram=1"]))
    first, *_, reseeded = generate(drafting, [*prompts, prompts[0]], sampling)
    assert alone.output == first.output != reseeded.output


def test_the_repetition_penalty_is_that_of_transformers(llama):
    prompt = llama.encode(SHARED)
    [reply] = generate(Engine(llama), [prompt], Sampling(temperature=0, max_tokens=40, repetition_penalty=1.5))
    assert reply.output == transformers_own(llama, prompt, max_new_tokens=40, repetition_penalty=1.5)


def test_frequency_and_presence_count_the_output_alone():
    sampling = Sampling(frequency_penalty=0.5, presence_penalty=2, logit_bias={3: 7})
    assert adjusted(torch.zeros(4), sampling, prompt=[0], output=[1, 1, 2]).tolist() == [0, -3, -2.5, 7]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
        ({"min_p": 0.4}, [0, 4, 2, 3]),
    ],
)
def test_tokens_are_drawn_in_proportion(settings, weights):
    logits, chance = torch.tensor([1.0, 4, 2, 3]).log(), random.Random(0)
    drawn = Counter(draw(logits, Sampling(**settings), chance) for _ in range(2000))
    assert set(drawn) == {token for token, weight in enumerate(weights) if weight}
    assert [drawn[token] / 2000 for token in range(4)] == pytest.approx([w / sum(weights) for w in weights], abs=0.03)


def test_a_full_cache_with_aborts_loses_no_page_and_changes_no_reply(llama):
    chance, ledger = random.Random(0), Ledger()
    engine = Engine(llama, context=96, ledger=ledger)
    prompts = [llama.encode(f"{chance.randrange(12):<33}" + "x" * chance.randrange(30)) for _ in range(80)]
    sampling = Sampling(temperature=0, max_tokens=24)
    sequences = [Sequence(prompt, sampling, str(n), salt=str(n % 3)) for n, prompt in enumerate(prompts)]
    for sequence in sequences:
        engine.add(sequence)
    least_free = engine.pages.count
    while engine.busy:
        engine.step()
        least_free = min(least_free, engine.pages.free)
        chance.choice(sequences).aborted |= chance.random() < 0.2
    expected = generate(Engine(llama, prefix_cache=False), prompts, sampling)
    assert all(got.output == want.output[: len(got.output)] for got, want in zip(sequences, expected, strict=True))
    assert least_free < 5 and any(each.cached for each in sequences) and not all(each.finish for each in sequences)
    assert engine.pages.free == engine.pages.count
    assert ledger.violation is None
