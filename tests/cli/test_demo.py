import asyncio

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
    assert result.exit_code == 0 and "loop healed" in result.stdout and "nothing was wrong" in result.stdout


def test_a_server_that_is_down_is_named(unused_tcp_port):
    result = demo(f"http://127.0.0.1:{unused_tcp_port}")
    assert result.exit_code == 2 and "Nothing answers" in result.stderr
