"""Starts servers on loopback, each as a context manager that gives its URL."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from testbed.install import ENGINES, HOME, alone_with, checkpoint, model, program, python, triton

MODEL = "smollm2"  # the name under which vLLM and SGLang serve it
START_SECONDS = 400  # the first start of vLLM or SGLang on a busy machine takes minutes
NO_STOP = ("no-stop", "--override-kv", "tokenizer.ggml.eos_token_id=int:0")  # a server that runs past the turn
_PORTS = range(20_000, 22_000)  # below those that the kernel hands out
_COMMON_FLAGS = ("--host", "127.0.0.1", "--served-model-name", MODEL, "--dtype", "float32")


def free_port():
    """A port that no other process gets from here or from the kernel, although an engine takes minutes to bind it."""
    with alone_with("ports"):
        last = HOME / "last-port"
        start = int(last.read_text()) + 1 if last.exists() else _PORTS.start
        for port in chain(range(start, _PORTS.stop), _PORTS):
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                last.write_text(str(port))
                return port
    raise RuntimeError("No port is free.")


@contextmanager
def running(command, ready_url, env=None, log_path=None):
    """Runs a command until the block ends, and gives its process once `ready_url` answers. Its children end with it."""
    with log_path.open("w+b") if log_path else tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}), process_group=0)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode()[-4000:]}")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()  # so that it can clean up
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


@contextmanager
def vllm(*flags, port=None, runner="cpu", size="135M", env=None, log_path=None):
    """vLLM on the CPU. The "gpu" runner is the one that GPUs use, interpreted: it is slow, but it can speculate."""
    port = port or free_port()
    url = f"http://127.0.0.1:{port}"
    command = [python("vllm").with_name("vllm"), "serve", checkpoint(size), "--port", str(port), *_COMMON_FLAGS]
    command += ["--enforce-eager", "--kv-cache-memory-bytes", "1G", "--block-size", "32", "--max-num-seqs", "12"]
    command += ["--enable-prompt-tokens-details", *flags]
    if runner == "gpu":
        needed = on_the_cpu(env, ENGINES / "vllm", triton()) | {"TRITON_INTERPRET": "1"}
    else:
        needed = on_the_cpu(env, ENGINES / "vllm")
    needed |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1", "VLLM_CACHE_ROOT": str(HOME / "vllm/cache")}
    with running(command, f"{url}/health", needed, log_path):
        yield url


@contextmanager
def sglang(*flags, port=None, size="135M", env=None):
    """SGLang on the CPU."""
    port = port or free_port()
    url = f"http://127.0.0.1:{port}"
    command = [python("sglang"), "-m", "sglang.launch_server", "--model-path", checkpoint(size), "--port", str(port)]
    command += [*_COMMON_FLAGS, "--device", "cpu", "--attention-backend", "torch_native", "--sleep-on-idle"]
    command += ["--max-total-tokens", "20000", "--max-running-requests", "12"]
    command += ["--enable-metrics", "--enable-cache-report", *flags]
    with tempfile.TemporaryDirectory() as folder:
        needed = on_the_cpu(env, ENGINES / "sglang") | {
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLANG_HOST_IP": "127.0.0.1",
            # By a file, since torch's TCP store would listen on every interface.
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/store",
        }
        with running(command, f"{url}/health", needed):
            yield url


def on_the_cpu(env, *import_paths):
    """The environment that keeps vLLM or SGLang on one core and on loopback. The caller's PYTHONPATH follows ours."""
    env = dict(env or {})
    if callers_path := env.pop("PYTHONPATH", os.environ.get("PYTHONPATH")):
        import_paths += (callers_path,)
    return {
        "PYTHONPATH": os.pathsep.join(map(str, import_paths)),
        "PYTHONDONTWRITEBYTECODE": "",  # later starts are much faster with the bytecode of the first
        "CUDA_VISIBLE_DEVICES": "",
        "DO_NOT_TRACK": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "TORCHDYNAMO_DISABLE": "1",
        **env,
    }


@contextmanager
def llamacpp(variant="Q8_0", *flags, port=None, size="135M"):
    port = port or free_port()
    url = f"http://127.0.0.1:{port}"
    server = [program("llama.cpp", "llama-server"), "-m", model(variant, size), "--port", str(port)]
    with running([*server, "-t", "1", "-np", "2", "-c", "4096", "-fa", "on", *flags], f"{url}/health"):
        yield url


@contextmanager
def ollama(port=None, variant="Q8_0", size="135M", parallel=1, **modelfiles):
    """Ollama with one model a keyword, each given as the lines of its Modelfile after FROM."""
    address = f"127.0.0.1:{port or free_port()}"
    binary = program("ollama", "ollama")
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_NUM_PARALLEL": str(parallel)}
        with running([binary, "serve"], f"http://{address}/api/version", env):
            for name, lines in modelfiles.items():
                modelfile = Path(home, "Modelfile")
                modelfile.write_text(f"FROM {model(variant, size)}\nPARAMETER num_thread 1\n{lines}")
                create = [binary, "create", name, "-f", modelfile]
                subprocess.run(create, env=os.environ | env, check=True, capture_output=True)
            yield f"http://{address}"


class Postgres:
    """A cluster in a scratch folder, which can be stopped and started again."""

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-o", options, "-l", f"{self._folder.name}/log")

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def __exit__(self, *error):
        self.stop()
        self._folder.cleanup()

    def _run(self, name, *arguments):
        command = [program("postgresql", name), "-D", f"{self._folder.name}/data", *arguments]
        if os.geteuid() == 0:  # PostgreSQL refuses root, so it runs in a namespace where root has another id
            command = ["unshare", "--user", "--map-user=1000", "--map-group=1000", *command]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def rerail(upstream, *flags):
    """`rerail serve` in a process of its own. Gives its URL and the process."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "rerail", "serve", upstream, "--port", str(port), *flags]
    with (
        tempfile.TemporaryDirectory() as home,
        running(command, f"{url}/rerail/health", {"RERAIL_DB": f"{home}/db"}) as process,
    ):
        yield url, process
