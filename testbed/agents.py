"""Installs coding agents from npm, and runs them where they can reach only the test's own servers."""

import asyncio
import ctypes
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from testbed.install import HOME, alone_with

CLONE_NEWNET = 0x40000000
TIMEOUT = 120  # seconds


def install(package, name):
    folder = HOME / package.rpartition("/")[2].replace("@", "-")
    with alone_with(name):
        if not folder.exists():
            unfinished = f"{folder}.part"
            quietly = ["--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
            subprocess.run(["npm", "install", "--prefix", unfinished, *quietly, package], check=True)
            Path(unfinished).rename(folder)
    return folder / "node_modules/.bin" / name


@contextmanager
def only_loopback():
    """Moves this thread, and so every socket and process that it makes, into a new network namespace. Needs root."""
    libc = ctypes.CDLL(None, use_errno=True)  # os.unshare needs Python 3.12

    def check(result):
        if result:
            raise OSError(ctypes.get_errno(), "Changing the network namespace needs root.")

    with Path("/proc/thread-self/ns/net").open() as outside:
        check(libc.unshare(CLONE_NEWNET))
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            check(libc.setns(outside.fileno(), CLONE_NEWNET))


@dataclass
class Run:
    status: int
    output: str


class Agent:
    """One user's agent, with an empty environment and a scratch home."""

    package: str
    name: str
    transcripts: str  # a pattern under the home

    def __init__(self, scratch):
        self.program = install(self.package, self.name)
        self.home, self.folder = scratch / "home", scratch / "project"
        self.home.mkdir()
        self.folder.mkdir()

    async def _run(self, arguments, **variables):
        path = os.pathsep.join([str(Path(shutil.which("node")).parent), os.defpath])
        # With process ids of its own, whatever the agent starts ends when it does.
        contained = [shutil.which("unshare"), "--pid", "--mount-proc", "--kill-child"]
        process = await asyncio.create_subprocess_exec(
            *contained,
            self.program,
            *arguments,
            cwd=self.folder,
            env={"HOME": str(self.home), "PATH": path, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), TIMEOUT)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        return Run(process.returncode, output.decode())

    def saved(self):
        """What the transcript holds of the model's: ("reasoning" or "content", text) and ("call", (name, input))."""
        raise NotImplementedError

    def _records(self):
        (transcript,) = self.home.glob(self.transcripts)
        return [json.loads(line) for line in transcript.read_text().splitlines()]


class ClaudeCode(Agent):
    package, name = "@anthropic-ai/claude-code@2.1.358", "claude"
    transcripts = ".claude/projects/*/*.jsonl"

    async def ask(self, url, prompt, *flags, resume=False):
        return await self._run(
            ["-p", prompt, "--allowedTools", "Bash", *flags, *(["--continue"] if resume else [])],
            ANTHROPIC_BASE_URL=url,
            ANTHROPIC_AUTH_TOKEN="dummy",
            ANTHROPIC_MODEL="m",
            ANTHROPIC_DEFAULT_HAIKU_MODEL="m",
            CLAUDE_CODE_MAX_CONTEXT_TOKENS="131072",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            DISABLE_TELEMETRY="1",
            DISABLE_AUTOUPDATER="1",
        )

    @staticmethod
    def shell(command):
        return "Bash", json.dumps({"command": command})

    @staticmethod
    def view(path):
        return "Read", json.dumps({"file_path": str(path)})

    def saved(self):
        for record in self._records():
            if record["type"] == "assistant" and not record.get("isApiErrorMessage"):
                for block in record["message"]["content"]:
                    if block["type"] == "tool_use":
                        yield "call", (block["name"], json.dumps(block["input"]))
                    else:
                        yield {"text": "content", "thinking": "reasoning"}[block["type"]], block[block["type"]]


class Codex(Agent):
    package, name = "@openai/codex@0.177.3", "codex"
    transcripts = ".codex/sessions/**/*.jsonl"

    async def ask(self, url, prompt, *flags, resume=False):
        config = self.home / ".codex/config.toml"
        config.parent.mkdir(exist_ok=True)
        config.write_text(f"""
            model = "m"
            model_provider = "rerail"
            model_context_window = 131072
            sandbox_mode = "workspace-write"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false

            [model_providers.rerail]
            name = "rerail"
            base_url = "{url}/v1"
            env_key = "ENGINE_API_KEY"
        """)
        command = ["exec", *(["resume", "--last"] if resume else []), "--skip-git-repo-check"]
        return await self._run([*command, prompt, *flags], ENGINE_API_KEY="dummy")

    @staticmethod
    def shell(command):
        return "exec_command", json.dumps({"cmd": command})

    @staticmethod
    def view(path):
        return "view_image", json.dumps({"path": str(path)})

    def saved(self):
        for item in (record["payload"] for record in self._records() if record["type"] == "response_item"):
            if item["type"].endswith("_call"):
                yield "call", (item["name"], item.get("arguments") or item["input"])
            elif item["type"] == "reasoning" or item.get("role") == "assistant":
                channel = "reasoning" if item["type"] == "reasoning" else "content"
                yield channel, "".join(part["text"] for part in item["content"])
