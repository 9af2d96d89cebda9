import json

import pytest
import torch
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb
from typer.testing import CliRunner

from rerail.cli import app
from rerail.lab import OscarCache
from rerail.lab.calibrate import targets
from rerail.lab.kv import rotations

CALL = {"id": "1", "type": "function", "function": {"name": "read", "arguments": '{"path": "a.py"}'}}
CHATS = [
    [{"role": "user", "content": "How does a café make its coffee?"}],
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "写一个函数"}]}],
    [
        {"role": "user", "content": "Read a.py"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "x = 1"},
    ],
]
LINES = "".join(json.dumps({"messages": chat, "max_tokens": 1}) + "\n" for chat in CHATS)


@pytest.fixture
def calibrate(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def calibrate(content, *options):
        (tmp_path / "set.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(app, ["lab", "calibrate", "set.jsonl", "--model", llama.name, *options])

    return calibrate


def first_layer(network, prompt):
    """Its queries, keys and values as [heads, tokens, channels], computed apart from the model's own attention."""
    layer, states = network.model.layers[0], network.model.embed_tokens(torch.tensor([prompt]))
    projections = layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj
    q, k, v = (each(layer.input_layernorm(states)).unflatten(-1, (-1, 32)).transpose(1, 2) for each in projections)
    q, k = apply_rotary_pos_emb(q, k, *network.model.rotary_emb(states, torch.arange(len(prompt))[None]))
    return q[0].double(), k[0].double(), v[0].double()


def test_running_sums_give_the_targets_of_a_whole_dump(llama):
    prompts = [llama.encode(text) for text in ("One prompt.", "And another, which is a good deal longer.")]
    dumps = [first_layer(llama.network, prompt) for prompt in prompts]
    queries, keys, values = (torch.cat(rows, 1) for rows in zip(*dumps, strict=True))
    qqt, sst = [], []
    for head in range(2):
        sharing = torch.cat([queries[2 * head], queries[2 * head + 1]])
        qqt.append(sharing.T @ sharing / len(sharing))
        weights = torch.stack([key @ qqt[head] @ key for key in keys[head]])
        sst.append(values[head].T @ torch.diag(weights / weights.sum()) @ values[head])
    for found, by_head in zip(targets(llama, prompts, lambda _: None), (qqt, sst), strict=True):
        torch.testing.assert_close(found[0], sum(by_head) / 2, atol=1e-4, rtol=0)
    for found, by_head in zip(targets(llama, prompts, lambda _: None, per_head=True), (qqt, sst), strict=True):
        torch.testing.assert_close(found[0], torch.stack(by_head), atol=1e-4, rtol=0)


def test_rotations_for_each_head_are_in_oscars_second_format(calibrate, tmp_path):
    assert calibrate(LINES, "--per-head").exit_code == 0
    for kind in "kv":
        checkpoint = torch.load(tmp_path / "rotations" / f"{kind}_rotation_perhead.pt", weights_only=True)
        assert (checkpoint["format_version"], checkpoint["source_grouping"]) == (2, "per_kv_head")
        first, second = checkpoint["layers"][1]["rotation"]
        assert first.shape == (32, 32) and not torch.allclose(first, second, atol=0.1)


@pytest.mark.parametrize("options", [[], ["--per-head"]])
def test_a_cache_takes_what_it_writes(calibrate, model, options):
    result = calibrate(LINES, "--model", model.name, *options)
    assert result.exit_code == 0
    assert "tokens of 3 requests" in result.stdout
    prompt = torch.tensor([model.encode(LINES[:40])])
    cache = OscarCache(model.network.config, rotation="rotations", bits=16, prefix=0, recent=0)
    turned, plain = (model.network.generate(prompt, max_new_tokens=6, cache=c) for c in (cache, None))
    assert torch.equal(turned, plain)


def test_a_set_saved_on_windows_gives_the_same_rotations(calibrate, tmp_path):
    calibrate(LINES, "--output", "unix")
    calibrate("\ufeff" + LINES.replace("\n", "\r\n\r\n"), "--output", "windows")
    unix, windows = (torch.stack(rotations.load(tmp_path / name, "k", 2, 32)) for name in ("unix", "windows"))
    torch.testing.assert_close(unix, windows)


def test_it_takes_the_set_that_coverage_builds(calibrate, tmp_path):
    (tmp_path / "traffic.jsonl").write_text(LINES)
    CliRunner().invoke(app, ["coverage", "traffic.jsonl", "--build", "built.jsonl", "--tokens", "1000"])
    assert "of 3 requests" in calibrate((tmp_path / "built.jsonl").read_bytes()).stdout


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (LINES, ["--tokens", "70"], "from 70 tokens of 2 requests"),
        (LINES + '{"messages": [{"ro\n', [], "set.jsonl:4"),
        (LINES.replace("Read a.py", "word " * 500), [], "1 request had to be cut to the model's context of 2,048"),
    ],
    ids=["budget", "broken line", "too long"],
)
def test_it_says_what_it_left_out(calibrate, content, options, words):
    result = calibrate(content, *options)
    assert result.exit_code == 0
    assert words in result.stdout


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("", [], "No request could be read"),
        ('{"text": "A reply, with no request."}\n', [], "Each line should be a chat request"),
        (LINES.encode("utf-16"), [], "UTF-8"),
        (LINES, ["--output", "set.jsonl/rotations"], "Cannot write to"),
        (LINES, ["--model", "."], "Cannot load"),
    ],
    ids=["empty", "no requests", "utf-16", "output", "model"],
)
def test_bad_input_is_explained(calibrate, tmp_path, content, options, words):
    result = calibrate(content, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
    assert not (tmp_path / "rotations").exists()
