import json

import pytest
import torch
from typer.testing import CliRunner

from rerail.cli import app
from rerail.lab.calibrate import calibrate
from rerail.lab.engine.sequence import Sequence
from rerail.lab.sweep.grid import cells_of
from rerail.lab.sweep.measure import Batch, divergence
from rerail.lab.sweep.plan import Plan
from rerail.lab.sweep.report import ratio
from rerail.tools.trials.journal import locked

KV = "kv-quantization:prefix=4,recent=4"
PROMPTS = "Tell me a story about the sea.\nWhat is 2 + 2, and why?\n"


@pytest.fixture
def sweep(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rerail.tools.trials.journal.user_cache_path", lambda *_, **__: tmp_path)
    (tmp_path / "prompts.txt").write_text(PROMPTS)

    def sweep(fault, *options, file="prompts.txt"):
        small = ["--model", llama.name, "--samples", "2", "--max-tokens", "12"]
        return CliRunner().invoke(app, ["lab", "sweep", file, "--fault", fault, *small, *options])

    return sweep


@pytest.fixture
def cells(sweep):
    return lambda *arguments: json.loads(sweep(*arguments, "--format", "json").stdout)["cells"]


@pytest.fixture
def measured(monkeypatch):
    """The cells that were computed. Ctrl-C comes once, before the one with 8 bits."""
    labels, measure = [], Batch.measure

    def noting(batch, cell):
        if cell.label.endswith("bits=8") and "Ctrl-C" not in labels:
            labels.append("Ctrl-C")
            raise KeyboardInterrupt
        labels.append(cell.label.removeprefix(f"{KV},"))
        return measure(batch, cell)

    monkeypatch.setattr(Batch, "measure", noting)
    return labels


def test_a_grid_spans_each_cell_once():
    grids = ["weight-quantization:format=int4|fp8 + overflow|stop-set", "weight-quantization:format=int4+overflow"]
    assert [cell.label.removeprefix("weight-quantization:format=") for cell in cells_of(grids)] == [
        "no fault",
        "int4 + overflow",
        "int4 + stop-set",
        "fp8 + overflow",
        "fp8 + stop-set",
    ]


def test_divergence_is_from_the_faultless_model():
    expected, found = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
    assert float(divergence(expected, found + 7)) == pytest.approx(0.5108, abs=1e-4)


def test_a_ratio_is_paired():
    assert ratio([2, 20, 200], [1, 10, 100]) == pytest.approx((2, 2, 2))
    value, low, high = ratio([1, 3] * 50, [1] * 100)
    assert (value, high - low) == (2, pytest.approx(0.39, abs=0.03))  # 1.96 standard errors each way


def test_more_bits_agree_better(cells):
    none, two, four, rotated = cells(f"{KV},bits=2|4|16", "--lengths", "68")
    assert two["kl"]["value"] > four["kl"]["value"] > 1e-3 > rotated["kl"]["value"]
    assert two["top1"]["value"] < rotated["top1"]["value"] == none["top1"]["value"] == 1
    assert four["kl_to_first"]["value"] == pytest.approx(four["kl"]["value"] / two["kl"]["value"])
    assert two["kv_bits"] == pytest.approx((8 * 16 + 72 * 3) / 80, abs=0.2)


def test_a_fault_of_long_contexts_shows_only_at_those(cells):
    short, long = cells("long-context:tokens=100", "--lengths", "200,64")[1::2]
    assert (short["length"], long["length"]) == (64, 200)
    assert short["kl"]["value"] < 1e-3 < long["kl"]["value"]


@pytest.mark.parametrize("fault", ["stale-prefix", "slot-reuse:rate=1", "template", "weight-quantization"])
def test_a_fault_meets_its_condition(cells, fault):
    assert cells(fault)[1]["kl"]["value"] > 0.01


def test_logits_that_are_not_finite_count_as_failures(cells):
    flood = cells("overflow:scale=1e6", "--max-tokens", "64")[1]
    assert (flood["kl"], flood["failures"], flood["cut"]) == (None, 2, 2)
    assert 0 < flood["low"] < flood["rate"] == 1


def test_drafts_inside_a_loop_are_counted_apart(cells, llama, monkeypatch):
    script = llama.encode("The tide is the sea's answer to the moon. " + "And then it comes in again. " * 20)
    monkeypatch.setattr(Sequence, "choose", lambda sequence, _: script[len(sequence.output)])
    cell = cells("speculation:verifier=correct,ngram=3", "--max-tokens", "500")[1]
    inside, outside = (cell["drafts"][place] for place in ("inside_loops", "outside_loops"))
    assert cell["kinds"] == {"loop": 2}
    assert inside["accepted"] > 0.95 * inside["drafted"] > 500
    assert outside["accepted"] < 0.5 * outside["drafted"]


@pytest.mark.parametrize("length", [32, 500])
def test_a_prompt_has_its_length_and_keeps_its_end(llama, length):
    request = {"messages": [{"role": "user", "content": "Here is some context. " * 4 + "Why?"}]}
    prompt = Plan(llama, [request], [length], 1, 8, 0).prompt(0, length)
    assert len(prompt) == length
    assert llama.tokenizer.decode(prompt).endswith("Why?<|im_end|>\n<|im_start|>assistant\n")


def test_it_prints_tables_and_draws_charts(sweep, tmp_path):
    grid = f"{KV},bits=2|4"
    assert all(words in sweep(grid).stdout for words in ("bits=4", "KV bits", "Top-1", "95% interval"))
    sweep(grid, "--output", "sweep.html")
    assert (tmp_path / "sweep.html").read_text().count("<figure") == 2


def test_the_same_command_goes_on_after_an_interruption(sweep, measured, tmp_path):
    grid = f"{KV},bits=2|8"
    stopped = sweep(grid)
    assert (stopped.exit_code, stopped.stdout) == (2, "")
    assert "The same command goes on" in stopped.stderr
    [journal] = tmp_path.glob("sweep-*.jsonl")
    journal.write_text(journal.read_text() + '{"cell": "half a li')
    resumed = sweep(grid)
    assert measured == ["no fault", "bits=2", "Ctrl-C", "bits=8"]
    assert not journal.exists()
    assert resumed.stdout == sweep(grid).stdout != ""


def test_two_sweeps_do_not_write_one_journal(sweep, tmp_path):
    with locked(tmp_path / "kept.jsonl"):
        assert "Another run is writing" in sweep(KV, "--journal", "kept.jsonl").stderr
    assert not (tmp_path / "kept.jsonl").exists()


def test_a_journal_shares_cells_but_not_with_other_settings(sweep, measured):
    for bits in ("2", "4|2"):
        sweep(f"{KV},bits={bits}", "--journal", "kept.jsonl")
    assert measured == ["no fault", "bits=2", "bits=4"]
    assert "with other --temperature" in sweep(KV, "--journal", "kept.jsonl", "--temperature", "0").stderr


def test_rotations_that_were_fitted_again_are_measured_again(sweep, measured, llama, tmp_path):
    for text in PROMPTS.splitlines():
        calibrate(llama, [llama.encode(text)], tmp_path / "fitted")
        sweep(f"{KV},rotation=fitted", "--journal", "kept.jsonl")
    assert measured == ["no fault", "rotation=fitted", "rotation=fitted"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["typo"], "no fault 'typo'"),
        ([f"{KV},bits=2|3"], "bits must be 2, 4 or 8"),
        ([f"{KV},rotation=none|missing"], "there is no folder missing"),
        (["long-context:tokens=" + "|".join(map(str, range(1, 300)))], "more than 256 cells"),
        ([KV, "--lengths", "long"], "--lengths takes numbers"),
        ([KV, "--lengths", "4K"], "lengths from 32 to 2,036, and not 4,096"),
        ([KV, "--max-tokens", "2048"], "Lower --max-tokens"),
        ([KV, "--journal", "prompts.txt"], "would be overwritten"),
        ([KV, "--output", "prompts.txt"], "would be overwritten"),
    ],
)
def test_bad_options_are_refused_before_any_work(sweep, measured, tmp_path, arguments, words):
    result = sweep(*arguments)
    assert (result.exit_code, result.stdout, measured) == (2, "", [])
    assert words in result.stderr
    assert (tmp_path / "prompts.txt").read_text() == PROMPTS


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "no file or folder"), (b"\n", "No prompt could be read"), ("Café?".encode("cp1252"), "not UTF-8")],
)
def test_a_bad_file_of_prompts_is_explained(sweep, tmp_path, content, words):
    if content:
        (tmp_path / "bad.txt").write_bytes(content)
    result = sweep(KV, file="bad.txt")
    assert result.exit_code == 2
    assert words in result.stderr
