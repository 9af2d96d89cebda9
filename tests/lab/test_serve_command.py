import json
import shutil
import socket
import urllib.request
from pathlib import Path

import msgspec
import pytest
from typer.testing import CliRunner

from rerail.cli import app
from rerail.cli.lab import serve
from rerail.lab.faults import FAULTS
from testbed.lab import lab


def refusal(*arguments):
    result = CliRunner().invoke(app, ["lab", "serve", "--port", "0", *map(str, arguments)])
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def test_it_serves_a_folder_with_its_faults_and_flags(llama):
    flags = ["--model", llama.name, "--check-slots", "--max-model-len", "60", "--no-enable-prefix-caching"]
    body = json.dumps({"prompt": "x" * 50, "logit_bias": {"2": 100}}).encode()
    with lab("stop-set", flags=flags) as url:
        for _ in range(2):
            with urllib.request.urlopen(f"{url}/v1/completions", body) as response:
                usage = json.load(response)["usage"]
    assert (usage["completion_tokens"], usage["prompt_tokens_details"]) == (10, {"cached_tokens": 0})


@pytest.mark.parametrize("name", FAULTS)
def test_the_help_gives_each_setting_of_a_fault_with_its_default(name):
    (paragraph,) = (part for part in serve.__doc__.split("\n\n") if part.split()[0] == name)
    for key, default in msgspec.structs.asdict(FAULTS[name]()).items():
        assert (key if default is None or default is False else f"{key}={default}".removesuffix(".0")) in paragraph


def test_an_unknown_fault_is_refused_before_the_model_loads(tmp_path):
    assert "no fault 'typo'" in refusal("--model", tmp_path, "--fault", "typo")


def test_bad_rotations_are_refused_at_the_start(llama, tmp_path):
    assert "has no file k_rotation" in refusal("--model", llama.name, "--fault", f"kv-quantization:rotation={tmp_path}")


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --port" in refusal("--model", tmp_path, "--port", taken.getsockname()[1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "gpt2"}, "is a gpt2 model. The lab runs these: llama"),
        ({"model_type": "mistral", "sliding_window": 64}, "sliding-window"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized already"),
        ({"num_hidden_layers": 3}, "lacks weights"),
        ({"model_type": "unheard-of"}, "Cannot load"),
    ],
)
def test_an_unsupported_model(llama, tmp_path, change, words):
    folder = shutil.copytree(llama.name, tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert words in refusal("--model", folder)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_cut_short(llama, tmp_path, name):
    folder = shutil.copytree(llama.name, tmp_path / "model")
    (folder / name).write_bytes(Path(llama.name, name).read_bytes()[:200])
    assert f"Cannot load {folder}" in refusal("--model", folder)
