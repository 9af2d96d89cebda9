"""The files, logs and restarts of real engines."""

import os
import subprocess

import pytest

from rerail.proxy.client import Client, base_url
from rerail.tools.doctor import files, restarts
from rerail.tools.doctor.findings import Case, Findings
from rerail.tools.trials.server import connect
from testbed.install import checkpoint, model, program
from testbed.servers import free_port, running
from tests.tools.doctor.files.samples import causes, ids, setup_of
from tests.tools.scan.logs import assistant, user

pytestmark = pytest.mark.real


def llamacpp(port, flags):
    return f"{program('llama.cpp', 'llama-server')} -m {model()} --port {port} -t 1 -fa on --no-warmup -fit off {flags}"


def test_the_publishers_folder_raises_nothing_and_templates_as_its_gguf_does(tmp_path):
    gguf = files.read_setup(model())
    assert not causes(tmp_path, checkpoint(), "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = files.read_setup(checkpoint()).templated([user("Hi")])
    assert prompt == gguf.templated([user("Hi")]) and prompt.endswith("Hi<|im_end|>\n<|im_start|>assistant\n")


def test_llamacpps_log_agrees_with_its_launch_and_with_no_other(tmp_path):
    launch, log = llamacpp(port := free_port(), "-c 4000 -np 2 -ub 64 -ctk q8_0 --temp 0.7 -lv 4"), tmp_path / "log"
    with running(["sh", "-c", f"exec {launch} > {log} 2>&1"], f"http://127.0.0.1:{port}/health"):
        pass
    assert not causes(tmp_path, model(), launch, log.read_text())
    for stated, other in (("-fa on", "-fa off"), ("-c 4000", "-c 16384"), ("-np 2", "-np 1")):
        assert ids(tmp_path, None, launch.replace(stated, other), log.read_text()) == {"setting-ignored"}


async def test_ollamas_log_and_what_it_shows(tmp_path, http):
    address, ollama, log = f"127.0.0.1:{free_port()}", program("ollama", "ollama"), tmp_path / "log"
    env = {"HOME": str(tmp_path), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    launch = f"OLLAMA_CONTEXT_LENGTH=4096 OLLAMA_KEEP_ALIVE=300 exec {ollama} serve"
    with running(["bash", "-c", f"{launch} > {log} 2>&1"], f"http://{address}/api/version", env):
        for variant, expected in (("Q8_0", []), ("no-template", ["chat-template"])):
            (tmp_path / "Modelfile").write_text(f"FROM {model(variant)}")
            subprocess.run([ollama, "create", "m"], cwd=tmp_path, env=os.environ | env, check=True)  # noqa: ASYNC221
            setup = setup_of(tmp_path, None, launch, log.read_text())
            await files.ask_server(setup, await connect(http, f"http://{address}"))
            assert setup.shown.tokens and [cause.id for cause in files.check(setup).causes] == expected
    assert ids(tmp_path, None, launch.replace("4096", "32768"), log.read_text()) == {"setting-ignored"}


async def test_restarts_single_out_the_harmful_flag(tmp_path, http, monkeypatch):
    monkeypatch.setattr("rerail.tools.doctor.restarts.probe._ENOUGH_FAILURES", 4)
    url = f"http://127.0.0.1:{(port := free_port())}"
    setup = setup_of(tmp_path, launch=llamacpp(port, "-c 256 -np 1 -ctk q8_0 --rope-freq-scale 8 --top-k 20"))
    turns = [{"role": "system", "content": "Copy."}, user("Repeat: apple"), assistant("apple"), user("Repeat: river")]
    case = Case("/v1/chat/completions", ({"messages": turns, "max_tokens": 3, "temperature": 0},), expected="river")
    with restarts.Launcher(client := Client(http, base_url(url), {})) as launcher:
        assert await launcher.start(setup.launch) == ""
        await restarts.narrow(setup, await connect(http, url), case, findings := Findings(), 600, launcher)
    assert [(cause.id, cause.fix) for cause in findings.causes] == [("rope", "Launch without --rope-freq-scale.")]
    assert {"kv-quantization", "sampling"} <= {note.subject for note in findings.ruled_out}
    assert not findings.next_steps and (await client.ask("/health")).status == 0
