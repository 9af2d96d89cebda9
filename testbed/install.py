"""Installs engines and servers from conda-forge and makes their model files, once, under $RERAIL_TESTBED."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

HOME = Path(os.environ.get("RERAIL_TESTBED", Path.home() / ".cache/rerail-testbed"))
PACKAGES = {
    "llama.cpp": "llama.cpp=9222=cpu*",
    "ollama": "ollama=0.24.0=cpu*",
    "postgresql": "postgresql",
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


def model(variant="Q8_0"):
    """SmolLM2-135M-Instruct in any llama-quantize type, or as `no-stop` or `no-template`."""
    path = HOME / f"smollm2-{variant}.gguf"
    with alone_with(variant):
        if not path.exists():
            unfinished = path.with_suffix(".part")
            _make(variant, unfinished)
            unfinished.rename(path)
    return path


def _make(variant, path):
    if variant == "F16":
        from testbed.convert import convert

        convert("HuggingFaceTB/SmolLM2-135M-Instruct", path)
    elif variant == "no-stop":  # llama.cpp knows this token by its spelling, whatever the metadata says
        path.write_bytes(model().read_bytes().replace(b"<|im_end|>", b"<|im_eot|>"))
    elif variant == "no-template":  # what a base checkpoint looks like to a server
        path.write_bytes(model().read_bytes().replace(b"tokenizer.chat_template", b"tokenizer.none_template"))
    else:
        quantize = program("llama.cpp", "llama-quantize")
        subprocess.run([quantize, model("F16"), path, variant], check=True, capture_output=True)
