"""Takes commands and code out of the docs, and runs them."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
# `rerail` is this checkout's, and one that runs in the background must get the signals that are sent to its job.
_RERAIL = f'#!/bin/sh\nexec "{sys.executable}" -m rerail "$@"\n'


def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def blocks(page, language):
    return [token.content for token in _tokens(page) if token.type == "fence" and token.info == language]


def spans(page):
    """The code within sentences and tables."""
    return [child.content for token in _tokens(page) for child in token.children or () if child.type == "code_inline"]


def with_ports(text, ports):
    """Puts a test's own ports in place of those that a page names."""
    return re.sub("|".join(rf"\b{port}\b" for port in ports), lambda match: str(ports[int(match[0])]), text)


def run_script(script, folder, *paths, env=None):
    """Runs it in Bash under `set -e`, with `paths` early on PATH, and returns its output. Its jobs end with it."""
    (folder / "bin").mkdir()
    (folder / "bin/rerail").write_text(_RERAIL)
    (folder / "bin/rerail").chmod(0o755)
    path = os.pathsep.join(map(str, [folder / "bin", *paths, Path(sys.executable).parent, os.environ["PATH"]]))
    homes = dict.fromkeys(("XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"), str(folder))
    env = os.environ | homes | {"PATH": path, "COLUMNS": "200"} | (env or {})
    with tempfile.TemporaryFile("a+") as log:
        command = ["bash", "-euo", "pipefail", "-c", script]
        shell = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, process_group=0)
        try:
            status = shell.wait(1200)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        log.seek(0)
        output = log.read()
    assert status == 0, output
    return output
