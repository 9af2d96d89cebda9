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

from rerail.guard.engines.client import Client
from rerail.guard.masking import masked
from rerail.tools.doctor.files.launch import Launch
from rerail.tools.doctor.files.signals import on_signals
from rerail.tools.errors import ToolError

_LOADING_SECONDS, _ENDING_SECONDS, _POLL_SECONDS = 3600, 30, 0.05
_LAST_WORDS = 400  # characters of its output
_DETACHES = re.compile(r"-[dit]+|--(?:detach|interactive|tty|rm|restart=.*)")


class Launcher:
    """One server at a time, in a process group of its own."""

    def __init__(self, client: Client) -> None:
        self._client, self._exits = client, ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        """The server must not outlive us, so being told to end counts as Ctrl-C."""
        if os.name != "posix":
            raise ToolError("--restart needs Linux or macOS. Without it, the doctor prints each restart for you.")
        self._exits.enter_context(on_signals(lambda: signal.raise_signal(signal.SIGINT), signal.SIGTERM, signal.SIGHUP))
        self._exits.callback(self.stop)
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    async def start(self, launch: Launch) -> str:
        """Gives nothing once the server is ready, or else why it is not."""
        self._check(launch)
        self.stop()
        if (await self._client.ask("/v1/models")).status:
            raise ToolError(f"A server already runs at {self._client.url}. Stop it, since we end only our own.")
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
            output.seek(max(0, output.seek(0, os.SEEK_END) - 10 * _LAST_WORDS))
            said = masked(" ".join(output.read().decode(errors="replace").split()))[-_LAST_WORDS:]
        return f"It ended with status {process.returncode}" + (f", and said: {said}" if said else ".")

    def _check(self, launch: Launch) -> None:
        """Refuses now what would never answer."""
        port = launch.flags.get("port", "")
        if not (launch.program or launch.container):
            raise ToolError("--restart needs the command that starts the server, and --launch has only variables.")
        if launch.container and not any(word.startswith(("-p", "--publish", "--net")) for word in launch.container):
            raise ToolError("--restart needs a whole docker run command, with a published port.")
        if port.isdigit() and not launch.container and int(port) != self._client.url.port:
            raise ToolError(f"The launch serves on port {port}, and the URL is {self._client.url}. Make them agree.")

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
    """A container in the foreground hears our signal, and leaves its name free for the next."""
    if not launch.container:
        return launch
    *words, image = launch.container
    kept = [word for word, before in zip(words, ["", *words], strict=False) if "--restart" not in (word, before)]
    return replace(launch, container=(*(word for word in kept if not _DETACHES.fullmatch(word)), "--rm", image))
