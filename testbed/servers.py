"""Starts servers on loopback, each as a context manager that gives its URL."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from testbed.install import model, program

NO_STOP = ("no-stop", "--override-kv", "tokenizer.ggml.eos_token_id=int:0")  # a server that runs past the turn


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, ready_url, env=None):
    """Runs a command until the block ends, and gives its process once `ready_url` answers."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))
        try:
            deadline = time.monotonic() + 120
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode()[-2000:]}")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()  # so that it ends its own children
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()


def _answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


@contextmanager
def llamacpp(variant="Q8_0", *flags):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    server = [program("llama.cpp", "llama-server"), "-m", model(variant), "--port", str(port)]
    with running([*server, "-t", "1", "-np", "2", "-c", "4096", "-fa", "on", *flags], f"{url}/health"):
        yield url


@contextmanager
def ollama(**modelfiles):
    """Ollama with one model a keyword, each given as the lines of its Modelfile after FROM."""
    address = f"127.0.0.1:{free_port()}"
    binary = program("ollama", "ollama")
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
        with running([binary, "serve"], f"http://{address}/api/version", env):
            for name, lines in modelfiles.items():
                modelfile = Path(home, "Modelfile")
                modelfile.write_text(f"FROM {model()}\nPARAMETER num_thread 1\n{lines}")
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
