"""Starts the user's server, and ends only what it started."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Self

from rerail.proxy.client import Client
from rerail.tools.doctor.files.launch import Launch
from rerail.tools.doctor.files.shell import undecided_in
from rerail.tools.doctor.files.signals import on_signals
from rerail.tools.errors import ToolError

_LOADING_SECONDS, _ENDING_SECONDS, _POLL_SECONDS = 3600, 30, 0.05
_QUOTED = 400  # characters at the end of its output
_DETACHES = re.compile(r"-[dit]+|--(?:detach|interactive|tty|rm|restart=.*)")


class Launcher:
    """One server at a time, in a process group of its own."""

    def __init__(self, client: Client) -> None:
        self._client, self._exits = client, ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        """Treats SIGTERM and SIGHUP as Ctrl-C from here on, since the server must not outlive us."""
        if os.name != "posix":
            raise ToolError("--restart needs Linux or macOS. Without it, the doctor prints each restart for you.")
        self._exits.enter_context(on_signals(lambda: signal.raise_signal(signal.SIGINT), signal.SIGTERM, signal.SIGHUP))
        self._exits.callback(self.stop)
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    async def start(self, launch: Launch) -> str:
        """Starts the server and waits until it is ready. Returns why it did not start, or an empty string."""
        self._check(launch)
        self.stop()
        if (await self._client.ask("/v1/models")).status:
            raise ToolError(
                f"A server already runs at {self._client.url}. Stop it first, so that the doctor can start its own."
            )
        with tempfile.TemporaryFile() as output:
            self._process = process = subprocess.Popen(  # noqa: ASYNC220 (`stop` must work while being cancelled)
                ["bash", "-c", _attached(launch).script],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            print(f"Waiting for the server at {self._client.url}", file=sys.stderr)
            deadline = time.monotonic() + _LOADING_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                if await self._is_ready():
                    return ""
                await asyncio.sleep(_POLL_SECONDS)
            self.stop()
            output.seek(max(0, output.seek(0, os.SEEK_END) - 10 * _QUOTED))
            said = launch.mask_keys(" ".join(output.read().decode(errors="replace").split()))[-_QUOTED:]
        return f"It ended with status {process.returncode}" + (f", and said: {said}" if said else ".")

    def _check(self, launch: Launch) -> None:
        """Raises ToolError for a launch that could never answer at our URL."""
        port = launch.flags.get("port", "")
        if not (launch.program or launch.container):
            raise ToolError("--restart needs the command that starts the server, and --launch has only variables.")
        if unset := [name for name in undecided_in(launch.script) if name not in os.environ]:
            raise ToolError(f"The launch sets {' and '.join(unset)} in a branch. For --restart, give a fixed value.")
        if launch.is_conditional:
            raise ToolError("The launch runs its command in a branch. For --restart, give the command alone.")
        if launch.container and not any(word.startswith(("-p", "--publish", "--net")) for word in launch.container):
            raise ToolError("--restart needs a whole docker run command, with a published port.")
        if port.isdigit() and not launch.container and int(port) != self._client.url.port:
            raise ToolError(f"The launch serves on port {port}, but the URL is {self._client.url}. Change one of them.")

    async def _is_ready(self) -> bool:
        return all([(await self._client.ask(path)).status not in (0, 502, 503) for path in ("/v1/models", "/health")])

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        # Workers hold the GPU's memory, so wait for the whole group.
        with suppress(ProcessLookupError, PermissionError):
            try:
                os.killpg(process.pid, signal.SIGTERM)
                deadline = time.monotonic() + _ENDING_SECONDS
                while time.monotonic() < deadline:
                    process.poll()
                    os.killpg(process.pid, 0)
                    time.sleep(_POLL_SECONDS)
            except KeyboardInterrupt:
                pass
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _attached(launch: Launch) -> Launch:
    """Keeps a container in the foreground, so that it gets our signal and leaves its name free for the next."""
    if not launch.container:
        return launch
    *words, image = launch.container
    kept = [word for word, before in zip(words, ["", *words], strict=False) if "--restart" not in (word, before)]
    return replace(launch, container=(*(word for word in kept if not _DETACHES.fullmatch(word)), "--rm", image))
