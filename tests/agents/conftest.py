"""Real agents. Each shares a network namespace with its guard and a scripted upstream, and with nothing else."""

import pytest

from testbed.agents import ClaudeCode, Codex, only_loopback

AGENTS = {"claude": ClaudeCode, "codex": Codex}
ENGINES = {"claude": "sglang", "codex": "vllm"}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "agents":
            item.add_marker("real")


@pytest.fixture(params=AGENTS)
def agent(request, tmp_path):
    agent = AGENTS[request.param](tmp_path)  # may install it, which needs the network
    with only_loopback():
        yield agent


@pytest.fixture
def guarded(guarded, agent):
    return lambda *replies, **options: guarded(*replies, posing_as=ENGINES[agent.name], **options)
