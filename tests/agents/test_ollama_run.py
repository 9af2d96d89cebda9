"""Ollama's own client, through the guard to a real Ollama."""

import asyncio
import subprocess

import pytest

from rerail import detect
from testbed import install, servers
from testbed.agents import only_loopback

GREEDY = "PARAMETER temperature 0\nPARAMETER repeat_penalty 1\nPARAMETER num_predict 400\n"
LOOPING = "Write a lullaby about rain."


@pytest.fixture(scope="module")
def ollama():
    install.program("ollama", "ollama")
    install.model()
    with only_loopback(), servers.ollama(m=GREEDY) as url:
        yield url


@pytest.fixture
def ollama_run(tmp_path):
    async def run(url, prompt):
        command = [install.program("ollama", "ollama"), "run", "--nowordwrap", "m", prompt]
        env = {"HOME": tmp_path, "OLLAMA_HOST": url}
        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "timeout": 300, "text": True}
        return await asyncio.to_thread(subprocess.check_output, command, env=env, **options)

    return run


async def test_a_healthy_reply_is_printed(ollama, guard_for, ollama_run):
    setup = await guard_for(ollama)
    assert "Paris" in await ollama_run(setup.url, "What is the capital of France?")
    assert not await setup.incidents()


@pytest.mark.parametrize(("mode", "action"), [("heal", "healed"), ("stop", "stopped")])
async def test_a_real_loop_is_not_printed(ollama, guard_for, ollama_run, mode, action):
    setup = await guard_for(ollama, mode=mode)
    printed = await ollama_run(setup.url, LOOPING)
    assert [(incident.kind, incident.action) for incident in await setup.incidents()] == [("loop", action)]
    assert printed.strip() and not detect(printed)
