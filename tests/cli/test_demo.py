import asyncio
import re
import sys
from subprocess import PIPE

import pytest
from typer.testing import CliRunner

from rerail.cli import app
from testbed.dialects import Reply
from tests.texts import GOOD, LOOP, REST


def demo(*arguments):
    return CliRunner().invoke(app, ["demo", *arguments], env={"COLUMNS": "240"})


def test_the_demo_shows_each_kind():
    """If this fails after a change to detection, the recording is stale: run testbed.record_demo."""
    result = demo()
    assert result.exit_code == 0 and "replays replies recorded from llama.cpp" in result.stdout
    for outcome in ("loop healed", "garble healed", "runaway stopped", "leak cleaned", "tokens saved"):
        assert outcome in result.stdout


async def test_the_demo_runs_live(guarded):
    def engine(request):
        return Reply(REST if request.prefill else GOOD + LOOP[:4000] if "poem" in request.raw.decode() else "Fine.")

    result = await asyncio.to_thread(demo, (await guarded(engine)).direct)
    assert result.exit_code == 0 and "loop healed" in result.stdout and "changed nothing" in result.stdout
    assert "loop detected" in result.stdout and "no failure detected" in result.stdout


@pytest.mark.parametrize("guarded_reply", [False, True])
async def test_a_live_reply_is_printed_before_it_ends(guarded, guarded_reply):
    before = [Reply("Fine.")] * (2 + guarded_reply)  # two replies are for the forecast
    setup = await guarded(*before, Reply(GOOD, hangs=True))
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "rerail", "demo", setup.direct, stdout=PIPE)
    try:
        printed = await asyncio.wait_for(process.stdout.readuntil(b"two stone piers"), 60)
    finally:
        process.kill()
        await process.wait()
    assert (b"With rerail:" in printed) == guarded_reply


async def test_the_forecast_follows_the_speed_and_the_token_limit(guarded):
    setup = await guarded(Reply("Yes"), Reply(" word" * 10, pause=0.02), Reply("Fine."))
    result = await asyncio.to_thread(demo, setup.direct, "--max-tokens", "3000")
    minutes = int(re.search(r"up to about (\d+) minutes", result.stdout)[1])
    assert minutes >= 8 * 3000 * 0.02 / 60
    assert [seen.body["max_tokens"] for seen in setup.seen[2:]] == [3000] * 8


async def test_an_error_of_the_server_is_shown(guarded):
    result = await asyncio.to_thread(demo, (await guarded(Reply("Out of memory.", status=500))).direct)
    assert result.exit_code == 2 and "Out of memory." in result.stderr


def test_a_server_that_is_down_is_named(unused_tcp_port):
    result = demo(f"http://127.0.0.1:{unused_tcp_port}")
    assert result.exit_code == 2 and "Nothing answers" in result.stderr
