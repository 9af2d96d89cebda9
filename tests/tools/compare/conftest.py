import asyncio
import json

import pytest
from typer.testing import CliRunner

from rerail.cli import app
from rerail.proxy.server import listening
from testbed.scripted import Scripted


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    """The working folder and the cache are both here, so that a test sees every file that a run leaves."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rerail.tools.trials.journal.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.delenv("RERAIL_API_KEY", raising=False)
    return tmp_path


@pytest.fixture
def serving(stack):
    async def start(*replies, engine="generic"):
        upstream = Scripted(*replies, engine=engine)
        upstream.url = await stack.enter_async_context(listening(upstream.app))
        return upstream

    return start


@pytest.fixture
def compare():
    """Runs the command. Its JSON, if that is what it printed, is the result's `data`."""

    async def run(*arguments, samples=None, format="json", env=None):
        options = ["--format", format, *(["--samples", samples] if samples else [])]
        command = ["compare", *map(str, [*arguments, *options])]
        result = await asyncio.to_thread(CliRunner().invoke, app, command, env=env, catch_exceptions=False)
        result.data = json.loads(result.stdout) if format == "json" and result.stdout else None
        return result

    return run
