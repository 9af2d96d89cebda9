import secrets
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from rerail.tools.logs.files import File
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.history import MAX_MESSAGES, History
from rerail.tools.logs.reading import Logs
from rerail.tools.scan import run
from rerail.tools.workers import _in_order
from testbed.servers import free_port
from tests.texts import GOOD
from tests.tools.scan.logs import LOOPING, chat_reply, claude_says, found, lines, rerail, scanned, user


@pytest.fixture
def many_batches(log, monkeypatch):
    monkeypatch.setattr(run, "BATCH", 3000)
    alone = [chat_reply("Fine." if n % 20 else LOOPING, id=n) for n in range(200)]
    in_order = [claude_says(n // 30, "Fine.") for n in range(90)]
    return log(lines(*alone[:150], '{"id": broken', *alone[150:], *in_order))


def test_a_pool_gives_the_same_result(many_batches):
    alone = scanned(many_batches, "--workers", 1)
    assert (alone["replies"], found(alone, "id")) == (203, [(n,) for n in range(0, 200, 20)])
    assert alone["sources"][0]["skipped_lines"] == [{"line": 151, "reason": "invalid JSON"}]
    assert scanned(many_batches, "--workers", 2) == alone


def test_reading_stays_only_a_little_ahead():
    batches = ([n] for n in range(1000))
    with ThreadPoolExecutor() as pool:
        assert next(_in_order(partial(pool.submit, sum), batches, workers=2)) == 0
    assert next(batches)[0] < 10


def test_a_file_streams(log):
    path, read = log(lines(chat_reply(GOOD)) * 5000), []
    next(Logs([File(path)], Fields(), read.append).replies())
    assert 0 < sum(read) < path.stat().st_size / 4


def test_an_endless_session_keeps_only_its_end():
    context = History(user(str(n)) for n in range(3 * MAX_MESSAGES)).context()
    assert (len(context.prompt), context.prompt[-1]) == (MAX_MESSAGES, str(3 * MAX_MESSAGES - 1))


@pytest.mark.real
def test_ray_gives_the_same_result(many_batches, monkeypatch):
    from testbed.agents import only_loopback

    port = free_port()
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    # Ray probes outside addresses as it starts, and its sockets need a short path.
    with only_loopback(), tempfile.TemporaryDirectory() as home:
        refused = rerail("scan", many_batches, "--ray", f"127.0.0.1:{port}")
        assert (refused.exit_code, "Cannot join the Ray cluster" in refused.stderr) == (2, True)
        start = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
        start += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
        start += ["--num-cpus=2", "--object-store-memory=100000000", f"--temp-dir={home}"]
        with subprocess.Popen(start, stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                monkeypatch.setenv("RAY_TMPDIR", home)
                on_ray = scanned(many_batches, "--ray", f"127.0.0.1:{port}")
                kept = many_batches.with_name("kept")
                filtered = rerail("filter", many_batches, "--keep", kept, "--ray", f"127.0.0.1:{port}")
            finally:
                head.terminate()
                head.communicate()
    assert (filtered.exit_code, len(kept.read_text().splitlines())) == (1, 280)
    assert len(on_ray["findings"]) == 10
    assert on_ray == scanned(many_batches)
