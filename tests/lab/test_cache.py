import copy
import math
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import DynamicCache, MambaConfig

from rerail.lab import OscarCache
from rerail.lab.kv import rotations
from rerail.lab.kv.quantizer import KvQuantizer
from rerail.lab.kv.settings import KvSettings

WINDOWS = {"prefix": 4, "recent": 8}


def rows(*shape):
    return torch.randn(*shape, 32, generator=torch.Generator().manual_seed(1)) * 3 + 1


def tokens(*shape):
    return torch.randint(3, 259, shape, generator=torch.Generator().manual_seed(2))


def generate(model, prompt, cache, **options):
    options = {"max_new_tokens": 20, "min_new_tokens": 20, "attention_mask": (prompt != 0).long(), **options}
    return model.network.generate(
        prompt, cache=cache, pad_token_id=0, output_logits=True, return_dict_in_generate=True, **options
    )


def by_the_book(row, bits, group, clip, lloyd_max):
    limit = sorted(map(abs, row))[min(math.floor(clip * len(row)), len(row) - 1)] if clip else math.inf
    row = [max(-limit, min(limit, x)) for x in row]
    for start in range(0, len(row), group):
        part = row[start : start + group]
        mean = sum(part) / group
        deviation = math.sqrt(sum((x - mean) ** 2 for x in part) / group)
        step = (max(part) - min(part)) / (2**bits - 1)
        for x in part:
            if lloyd_max:
                code = sum((x - mean) / deviation >= edge for edge in (-0.98107, 0, 0.98107))
                yield mean + (code - 1.5) * 1.1674 * deviation
            else:
                yield min(part) + math.floor((x - min(part)) / step + 0.5) * step


@pytest.mark.parametrize(
    ("bits", "group", "clip", "lloyd_max"),
    [
        (2, 32, 0.92, False),
        (2, 8, 0, False),
        (2, 32, 0.96, True),
        (2, 16, 1, True),
        (4, 16, 0.9, False),
        (8, 32, 0, False),
    ],
)
def test_rows_are_quantized_as_published(llama, bits, group, clip, lloyd_max):
    settings = KvSettings(bits=bits, group=group, rotation="none", v_clip=clip, lloyd_max=lloyd_max)
    restored = KvQuantizer(settings, llama.network.config).restore(rows(20), 0, "v")
    expected = [list(by_the_book(row, bits, group, clip, lloyd_max)) for row in rows(20).tolist()]
    torch.testing.assert_close(restored, torch.tensor(expected), atol=0.015, rtol=0)  # the scales are float16


@pytest.mark.parametrize("lloyd_max", [False, True])
def test_a_constant_row_survives(llama, lloyd_max):
    flat = torch.tensor([[0.0], [2.5]]).expand(2, 32)
    quantizer = KvQuantizer(KvSettings(rotation="none", lloyd_max=lloyd_max), llama.network.config)
    torch.testing.assert_close(quantizer.restore(flat, 0, "k"), flat)


@pytest.mark.parametrize("chunks", [[40], [1] * 40, [2, 3, 20, 15]])
@pytest.mark.parametrize(("prefix", "recent"), [(4, 8), (0, 0), (64, 256)])
def test_only_the_middle_is_quantized_however_tokens_arrive(llama, chunks, prefix, recent):
    config, states = llama.network.config, rows(2, 2, 41)
    cache = OscarCache(config, prefix=prefix, recent=recent)
    for chunk in states.split([*chunks, 1], dim=2):
        read = cache.update(chunk, chunk, 1)
    middle = slice(prefix, max(40 - recent, 0))
    for kind, found in zip("kv", read, strict=True):
        expected = states.clone()
        expected[:, :, middle] = KvQuantizer(KvSettings(), config).restore(states[:, :, middle], 1, kind)
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_it_holds_the_bits_that_it_claims(llama, bits):
    cache, states = OscarCache(llama.network.config, bits=bits, **WINDOWS), rows(1, 2, 500).bfloat16()
    cache.update(states, states, 0)
    claimed = KvSettings(bits=bits, **WINDOWS).bits_per_element(32, 500)
    assert cache.nbytes * 8 / (2 * states.numel()) == pytest.approx(claimed)
    assert bits + 1 < claimed < bits + 1.4


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}])
def test_rotation_alone_leaves_the_logits_unchanged(model, options):
    config = model.network.config
    plain = generate(model, tokens(2, 30), DynamicCache(), **options)
    rotated = generate(model, tokens(2, 30), OscarCache(config, bits=16, **WINDOWS), **options)
    torch.testing.assert_close(rotated.logits, plain.logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_more_bits_do_less_damage(model, dtype):
    network, prompt = copy.deepcopy(model.network).to(dtype), tokens(2, 60)

    def decoded(cache):
        network(prompt[:, :-1], cache=cache)
        return network(prompt[:, -1:], cache=cache).logits.float()

    plain = decoded(DynamicCache())
    errors = [(decoded(OscarCache(network.config, bits=bits, **WINDOWS)) - plain).norm() for bits in (2, 4, 8)]
    assert errors[0] > 2 * errors[1] > 4 * errors[2] > 0


@pytest.mark.parametrize("length", [2, 15, 28])
def test_a_padded_sequence_keeps_its_own_prefix_exact(model, length):
    batch = tokens(2, 30)
    batch[1, :-length] = 0
    together = generate(model, batch, OscarCache(model.network.config, **WINDOWS))
    alone = generate(model, batch[1:, -length:], OscarCache(model.network.config, **WINDOWS))
    torch.testing.assert_close(torch.stack(together.logits)[:, 1:], torch.stack(alone.logits), atol=0.05, rtol=0)


@pytest.fixture
def per_head(tmp_path):
    targets = rows(2, 2, 64).double()
    for kind in "kv":
        rotations.save(tmp_path, kind, [rotations.fit(layer.mT @ layer) for layer in targets])
    return tmp_path


@pytest.fixture
def unpacked(monkeypatch):
    """The number of tokens in each call that unpacks some."""
    calls, unpack = [], KvQuantizer.unpack

    def counting(self, packed, *rest):
        calls.extend([packed.tokens] if packed.tokens else [])
        return unpack(self, packed, *rest)

    monkeypatch.setattr(KvQuantizer, "unpack", counting)
    return calls


@pytest.mark.parametrize("padding", [0, 2, 9])
@pytest.mark.parametrize(
    "settings",
    [{}, {"bits": 4, "group": 8}, {"bits": 8, "rotation": "none", "prefix": 0, "recent": 0}, {"lloyd_max": True}],
)
def test_decoding_unpacks_nothing_and_equals_attention_on_unpacked_rows(model, per_head, unpacked, settings, padding):
    eager, prompt = copy.deepcopy(model.network), tokens(2, 30)
    eager.set_attn_implementation("eager")
    prompt[1, :padding] = 0
    mask, settings = (prompt != 0).long(), {**WINDOWS, "rotation": per_head, **settings}
    positions = (mask.cumsum(1) - 1).clamp(min=0)

    def last_step(network):
        cache = OscarCache(network.config, **settings)
        model.network(prompt[:, :-1], mask[:, :-1], positions[:, :-1], cache=cache)
        return network(prompt[:, -1:], mask, positions[:, -1:], cache=cache).logits

    found = last_step(model.network)
    assert not unpacked
    torch.testing.assert_close(found, last_step(eager), atol=1e-4, rtol=0)
    assert unpacked


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": 0.01}, {"is_causal": True}, {"attn_mask": rows(4, 1)}, {"attn_mask": rows(2, 1, 1) > 0}],
)
@pytest.mark.parametrize("edited", [False, True])
def test_attention_on_packed_rows_takes_the_options_of_sdpa(llama, options, edited):
    cache, states, query = OscarCache(llama.network.config, **WINDOWS), rows(2, 2, 32), rows(2, 4, 1) / 10
    cache.update(states[:, :, :-1], states[:, :, :-1], 0)
    keys, values = cache.update(states[:, :, -1:], states[:, :, -1:], 0)
    if edited:
        values.mul_(2)
    found = scaled_dot_product_attention(query, keys, values, enable_gqa=True, **options)
    expected = scaled_dot_product_attention(query, keys.clone(), values.clone(), enable_gqa=True, **options)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_it_decodes_under_autocast(llama):
    network, prompt = llama.network, tokens(1, 30)

    def decoded(cache):
        network(prompt[:, :-1], cache=cache)
        return network(prompt[:, -1:], cache=cache).logits.float()

    with torch.autocast("cpu"):
        found = decoded(OscarCache(network.config, bits=8, **WINDOWS))
    expected = decoded(DynamicCache())
    assert (found - expected).norm() < expected.norm() / 5


def test_each_head_is_rotated_by_its_own_matrix(llama, per_head):
    config, states = llama.network.config, rows(1, 2, 20)
    matrices = rotations.load(per_head, "k", 2, 32, 2)[1]
    plain = KvQuantizer(KvSettings(rotation="none"), config)
    expected = [plain.restore(states[0, head] @ matrices[head], 1, "k") @ matrices[head].T for head in range(2)]
    found = KvQuantizer(KvSettings(rotation=str(per_head)), config).restore(states, 1, "k")
    torch.testing.assert_close(found[0], torch.stack(expected), atol=0.015, rtol=0)


def test_rejected_drafts_leave_no_trace(llama):
    config, states = llama.network.config, rows(1, 2, 40)
    drafting, plain = OscarCache(config, **WINDOWS), OscarCache(config, **WINDOWS)
    drafting.activate_past_recording()
    drafting.update(states, states, 0)
    drafting.crop(-10)
    plain.update(states[:, :, :30], states[:, :, :30], 0)
    following = states[:, :, :1]
    torch.testing.assert_close(drafting.update(following, following, 0), plain.update(following, following, 0))


def test_assisted_decoding_gives_the_same_text(llama):
    prompt = tokens(1, 10).repeat(1, 4)
    cache = OscarCache(llama.network.config, bits=16, **WINDOWS)
    assisted = generate(llama, prompt, cache, prompt_lookup_num_tokens=4)
    assert assisted.sequences.tolist() == generate(llama, prompt, DynamicCache()).sequences.tolist()


@pytest.mark.parametrize("kept", [0, 2, 20, 35])
def test_it_can_be_cropped_copied_and_rebatched(llama, kept):
    cache, states = OscarCache(llama.network.config, bits=16, **WINDOWS), rows(2, 2, 40)
    cache.update(states, states, 0)
    cache = copy.deepcopy(cache)
    cache.crop(kept - 40)
    cache.batch_repeat_interleave(2)
    cache.batch_select_indices(torch.tensor([2, 1]))
    swapped = states.flip(0)
    assert cache.get_seq_length() == kept
    torch.testing.assert_close(cache.update(swapped[:, :, kept:], swapped[:, :, kept:], 0)[0], swapped)
    cache.reset()
    assert cache.get_seq_length() == cache.nbytes == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bits": 3}, "2, 4 or 8"),
        ({"group": 24}, "must divide"),
        ({"recent": -1}, "recent must be"),
        ({"k_clip": 96}, "k_clip must be from 0"),
        ({"v_clip": "0.9"}, "v_clip must be from 0"),
        ({"bits": 2.0}, "2, 4 or 8"),
        ({"lloyd_max": "false"}, "True or False"),
        ({"rotation": None}, 'must be "none", "hadamard" or the path of a folder, not None'),
        ({"bits": 4, "lloyd_max": True}, "for 2 bits"),
        ({"rotation": "hadamar"}, "none, hadamard or a folder"),
    ],
)
def test_bad_settings_are_named(llama, settings, message):
    with pytest.raises(ValueError, match=message):
        OscarCache(llama.network.config, **settings)


def test_what_is_no_attention_models_config_is_named(llama):
    with pytest.raises(ValueError, match=r"not a LlamaForCausalLM\. Pass model\.config"):
        OscarCache(llama.network)
    with pytest.raises(ValueError, match="MambaConfig describes no attention heads"):
        OscarCache(MambaConfig())


@pytest.mark.parametrize(
    ("other", "message"), [({"num_hidden_layers": 1}, "more layers than"), ({"head_dim": 64}, "2 heads of 32 channels")]
)
def test_another_models_config_is_named(llama, other, message):
    config = copy.deepcopy(llama.network.config)
    config.update(other)
    with pytest.raises(ValueError, match=message):
        generate(llama, tokens(1, 5), OscarCache(config))


def test_a_used_cache_refuses_another_batch(llama):
    cache = OscarCache(llama.network.config)
    generate(llama, tokens(1, 5), cache)
    with pytest.raises(ValueError, match="Make a new cache"):
        generate(llama, tokens(2, 30), cache)


@pytest.mark.parametrize("group", [16, 32])
def test_lloyd_max_in_groups_that_oscar_would_ignore_gets_a_warning(llama, caplog, group):
    OscarCache(llama.network.config, lloyd_max=True, group=group)
    assert ("ignores Lloyd-Max" in caplog.text) == (group < 32)


def test_without_torch_the_import_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; from rerail.lab import OscarCache"
    assert ".[lab]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
