"""Each fault's mechanism, in tiny models. Its symptom is in test_symptoms.py."""

import pytest
import torch

from rerail.lab import OscarCache
from rerail.lab.calibrate import calibrate
from rerail.lab.engine.batch import generate
from rerail.lab.engine.engine import Engine
from rerail.lab.engine.ledger import Ledger
from rerail.lab.engine.sampling import Sampling
from rerail.lab.errors import LabError
from rerail.lab.faults import FAULTS, describe, parse
from rerail.lab.faults.weight_quantization import WeightQuantization
from testbed.lab import logits_along

GREEDY = Sampling(temperature=0, max_tokens=24, ignore_eos=True)
TEXT = "Each of these prompts fills four pages of the cache, or nearly so."


def outputs(engine, prompts):
    return [reply.output for reply in generate(engine, prompts, GREEDY)]


def first_difference(model, fault):
    """The first position whose logits the fault changes, with one token of prompt."""
    tokens = model.encode(TEXT)
    got, want = (logits_along(Engine(model, faults), tokens[:1], tokens[1:]) for faults in (parse([fault]), []))
    return next((position for position, gap in enumerate((got - want).abs().amax(1)) if not gap < 0.01), None)


@pytest.mark.parametrize("per_head", [False, True])
def test_the_kv_fault_gives_the_logits_of_oscar_cache(model, per_head, tmp_path):
    prompt, continuation = model.encode(TEXT), model.encode("and twenty more to go")
    calibrate(model, [prompt], tmp_path, per_head=per_head)
    engine = Engine(model, parse([f"kv-quantization:bits=4,rotation={tmp_path},prefix=4,recent=8"]))
    logits = logits_along(engine, prompt, continuation)
    cache = OscarCache(model.network.config, bits=4, rotation=tmp_path, prefix=4, recent=8)
    expected = model.network.generate(
        torch.tensor([prompt]),
        cache=cache,
        max_new_tokens=len(continuation),
        prefix_allowed_tokens_fn=lambda _, ids: [continuation[len(ids) - len(prompt)]],
        output_logits=True,
        return_dict_in_generate=True,
    )
    exact = logits_along(Engine(model), prompt, continuation)
    assert (logits - torch.cat(expected.logits)).abs().mean() < (logits - exact).abs().mean() / 10


def test_kv_quantization_begins_past_its_windows(llama):
    assert first_difference(llama, "kv-quantization:prefix=8,recent=16") == 25
    assert first_difference(llama, "kv-quantization:bits=16,rotation=hadamard,prefix=0,recent=0") is None


def test_only_pages_that_have_left_the_recent_window_are_shared(llama):
    engine = Engine(llama, parse(["kv-quantization:prefix=0,recent=48"]))
    _, again = (generate(engine, [llama.encode(TEXT)], GREEDY)[0] for _ in range(2))
    assert again.cached == 32


def test_positions_go_wrong_at_the_set_length(model):
    assert first_difference(model, "long-context:tokens=40") == 40


def test_slots_are_reused_only_while_requests_overlap(llama, caplog):
    prompts = [llama.encode(f"{number} {TEXT}") for number in range(4)]
    healthy, ledger = outputs(Engine(llama), prompts), Ledger()
    engine = Engine(llama, parse(["slot-reuse:rate=1"]), ledger=ledger)
    assert [outputs(engine, [prompt])[0] for prompt in prompts] == healthy
    assert ledger.violation is None
    assert outputs(engine, prompts)[0] != healthy[0]
    assert "was given to 1 while 0 still read it" in ledger.violation
    assert ledger.violation.endswith("shared with 0; evicted; given to 1.")
    assert caplog.messages == [ledger.violation]
    assert [outputs(engine, [prompt])[0] for prompt in prompts] == healthy
    assert engine.pages.free == engine.pages.count


def test_only_a_hit_reads_stale_pages(llama):
    prompts = [llama.encode(TEXT), llama.encode(TEXT), llama.encode(TEXT[:20] + TEXT)]
    healthy, engine = outputs(Engine(llama), prompts), Engine(llama, parse(["stale-prefix"]))
    replies = generate(engine, prompts, GREEDY)
    assert [reply.cached for reply in replies] == [0, 64, 16]
    assert [reply.output == want for reply, want in zip(replies, healthy, strict=True)] == [True, False, True]
    assert engine.pages.free == engine.pages.count


@pytest.mark.parametrize(
    ("settings", "row", "restored"),
    [
        ({"format": "int4"}, [7, 0.4, 2.5, -3.5, 0], [7, 0, 2, -4, 0]),
        ({"format": "int4", "group": 2}, [7, 0.4, 0.7, -0.32, 0], [7, 0, 0.7, -0.3, 0]),
        ({"format": "int2"}, [1, 0.4, -0.6], [1, 0, -1]),
        ({"format": "fp8"}, [448, 17.1, -1.07, 0], [448, 18, -1.125, 0]),
        ({"format": "nvfp4"}, [6, 4.9, -2.6, 0.3, *[0] * 12, 3, 0.7], [6, 4, -3, 0.5, *[0] * 12, 3, 0.75]),
    ],
)
def test_weights_land_on_their_formats_grid(settings, row, restored):
    weight = torch.tensor([row, [0.0] * len(row)])
    expected = torch.tensor([restored, [0.0] * len(row)])
    torch.testing.assert_close(WeightQuantization(**settings).restored(weight), expected)


def test_bits_count_the_scales(llama):
    faults = [WeightQuantization(format="int4", group=64), WeightQuantization(format="nvfp4")]
    assert [fault.bits(llama.network) for fault in faults] == [4.5, 4.5]


def test_no_fault_changes_the_loaded_model(llama):
    prompts = [llama.encode(TEXT)]
    before, logits = outputs(Engine(llama), prompts), llama.network(torch.tensor(prompts)).logits
    assert outputs(Engine(llama, parse(FAULTS)), prompts) != before
    assert outputs(Engine(llama), prompts) == before
    assert torch.equal(llama.network(torch.tensor(prompts)).logits, logits)


def test_a_description_parses_back():
    faults = parse([*list(FAULTS)[1:], "KV_Quantization: bits=2, lloyd-max, K_CLIP=0.9,"])
    assert (faults[-1].lloyd_max, faults[-1].k_clip) == (True, 0.9)
    assert parse(map(describe, faults)) == faults


@pytest.mark.parametrize(
    ("specs", "words"),
    [
        (["stopset"], "no fault 'stopset'. Choose from: kv-quantization, "),
        (["slot-reuse:chance=1"], "no setting 'chance'. Its settings, as key=value: rate, pages, first"),
        (["slot-reuse:rate=2"], "Bad rate in slot-reuse:rate=2. Expected `float` <= 1.0"),
        (["template:family=gpt"], "Choose from: llama3, "),
        (["kv-quantization:bits=3"], "bits must be 2, 4 or 8"),
        (["weight-quantization:format=nvfp4,group=64"], "groups of 16"),
        (["overflow", "overflow:scale=2"], "given twice"),
    ],
)
def test_a_bad_fault_is_explained(specs, words):
    with pytest.raises(LabError) as error:
        parse(specs)
    assert words in str(error.value)
