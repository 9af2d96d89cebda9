"""Installs engines and servers from conda-forge and PyPI, and makes their model files, once, under $RERAIL_TESTBED."""

import os
import shutil
import subprocess
import tempfile
import venv
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock
from huggingface_hub import hf_hub_download

HOME = Path(os.environ.get("RERAIL_TESTBED", Path.home() / ".cache/rerail"))
PACKAGES = {
    "llama.cpp": "llama.cpp=9222=cpu*",
    "ollama": "ollama=0.24.0=cpu*",
    "postgresql": "postgresql",
}
ENGINES = Path(__file__).with_name("engines")  # the pins and the shim of each engine that comes from PyPI
CHECKPOINT_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
RESPELLED = {
    "no-stop": (b"<|im_end|>", b"<|im_eot|>"),  # llama.cpp knows this token by its spelling, whatever the metadata says
    "no-template": (b"tokenizer.chat_template", b"tokenizer.none_template"),  # a base checkpoint, to a server
}


@contextmanager
def alone_with(name):
    """Tests run in several processes, and each thing must be made by one."""
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / f"{name}.lock"):
        yield


def program(package, name):
    path = HOME / package / "bin" / name
    with alone_with("conda"):
        if not path.exists():
            if not shutil.which("micromamba"):
                raise SystemExit(f"Installing {package} needs micromamba on PATH.")
            create = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
            subprocess.run([*create, "-p", HOME / package, PACKAGES[package]], check=True)
    return path


def promtool():
    """From Debian's package, unpacked, since installing that would start a server."""
    path = HOME / "prometheus/usr/bin/promtool"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["apt-get", "download", "-qq", "prometheus"], cwd=folder, check=True)
            HOME.mkdir(parents=True, exist_ok=True)
            subprocess.run(["dpkg", "-x", *Path(folder).glob("*.deb"), HOME / "prometheus"], check=True)
    return path


def python(engine):
    """The interpreter of a virtual environment with "vllm" or "sglang". It is made anew when the pins change."""
    folder, pins = HOME / engine / "venv", ENGINES / engine / "requirements.txt"
    interpreter, installed = folder / "bin/python", folder / "installed.txt"
    with alone_with(engine):
        if not installed.exists() or installed.read_text() != pins.read_text():
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
            _pip_install(interpreter, "torch==2.13.0")
            _pip_install(interpreter, "--no-deps", "-r", pins)
            shutil.copy(pins, installed)
    return interpreter


def triton():
    """A folder with Triton, for vLLM's GPU runner. It is kept apart, so that the CPU runner does not find it."""
    pip = partial(_pip_install, python("vllm"), "--no-deps", "--upgrade")
    return _made("vllm/interpreter", lambda path: pip("--target", path, "triton==3.7.1"))


def litellm():
    """The interpreter of a virtual environment with LiteLLM, whose router tests use as a gateway."""

    def install(folder):
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        _pip_install(folder / "bin/python", "litellm==1.114.2")

    return _made("litellm", install) / "bin/python"


def _pip_install(interpreter, *arguments):
    subprocess.run([interpreter, "-m", "pip", "install", "-q", "--no-compile", *arguments], check=True)


def _made(name, make):
    """The file or folder of this name. `make` writes it under another name, so that a half-made one is never used."""
    path = HOME / name
    with alone_with(name):
        if not path.exists():
            unfinished = HOME / f"{name}.part"
            make(unfinished)
            unfinished.rename(path)
    return path


def checkpoint(size="135M"):
    """A folder with SmolLM2-Instruct as it was published. The sizes are 135M, 360M and 1.7B."""

    def download(folder):
        for name in CHECKPOINT_FILES:  # by name, since not every mirror of the hub can list a repository
            hf_hub_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", name, local_dir=folder)

    return _made(f"smollm2-{size}", download)


def thinking_tokenizer():
    """SmolLM2's tokenizer with two spare tokens renamed as think tags, whose ids a reasoning parser looks for."""

    def respell(folder):
        folder.mkdir(exist_ok=True)
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            text = (checkpoint() / name).read_text(encoding="utf-8")
            text = text.replace("<issue_start>", "<think>").replace("<issue_closed>", "</think>")
            (folder / name).write_text(text, encoding="utf-8")

    return _made("thinking-tokenizer", respell)


def model(variant="Q8_0", size="135M"):
    """SmolLM2-Instruct as a GGUF file of any llama-quantize type, or as `no-stop` or `no-template`."""
    return _made(f"smollm2-{size}-{variant}.gguf", lambda path: _make_gguf(variant, size, path))


def _make_gguf(variant, size, path):
    if variant == "F16":
        from testbed.convert import convert

        convert(checkpoint(size), path)
    elif variant in RESPELLED:
        path.write_bytes(model(size=size).read_bytes().replace(*RESPELLED[variant]))
    else:
        quantize = program("llama.cpp", "llama-quantize")
        subprocess.run([quantize, model("F16", size), path, variant], check=True, capture_output=True)
