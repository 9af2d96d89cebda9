"""The guard as a process: signals, workers, TLS, large bodies and slow readers."""

import asyncio
import gzip
import json
import os
import ssl
import sys

import brotli
import psutil
import pytest
import trustme
from aiohttp import web

from rerail.guard.route import MAX_REQUEST
from rerail.proxy.server import listening, new_runner
from testbed import servers
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.clients import say
from tests.proxy.service.conftest import Served
from tests.texts import GOOD, LOOP, REST
from tests.waiting import until

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHAT = "/v1/chat/completions"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
JSON = {"Content-Type": "application/json"}
needs_signals = pytest.mark.skipif(os.name != "posix", reason="SIGTERM and workers need POSIX")


@pytest.fixture
def process_before(stack):
    async def start(url, *flags):
        starting = servers.rerail(url, *flags)
        started = await asyncio.to_thread(starting.__enter__)
        stack.push_async_callback(asyncio.to_thread, starting.__exit__, None, None, None)
        return started

    return start


@needs_signals
@pytest.mark.parametrize("workers", ["1", "2"])
async def test_sigterm_lets_replies_finish_and_stores_their_incidents(guarded, process_before, tmp_path, workers):
    setup = await guarded(Reply(GOOD + LOOP, pause=0.01), Reply(REST))
    url, process = await process_before(setup.direct, "--workers", workers, "--db", str(tmp_path / "db"))
    reply = asyncio.create_task(say("chat", url))
    await until(lambda: setup.seen)
    process.terminate()
    assert (await reply).content.endswith(REST)
    assert await asyncio.to_thread(process.wait, 30) == 0
    assert b"repetition penalty" in (tmp_path / "db").read_bytes()


@needs_signals
async def test_a_killed_worker_takes_only_its_own_streams_and_comes_back(guarded, process_before, http):
    go_on = asyncio.Event()
    setup = await guarded(Reply(GOOD, gate=go_on))
    url, process = await process_before(setup.direct, "--workers", "2")
    guard, master, replies = Served(url, http, setup.upstream), psutil.Process(process.pid), []

    await until(lambda: len(master.children()) == 2)
    victim, survivor = master.children()
    for paused in (victim, survivor):  # so that the other takes the next connection
        paused.suspend()
        replies.append(asyncio.create_task(say("chat", url)))
        await until(lambda: len(setup.seen) == len(replies))
        paused.resume()
    victim.kill()
    go_on.set()
    results = await asyncio.gather(*replies, return_exceptions=True)
    assert results[0].content == GOOD and results[0].reason == "stop"
    assert isinstance(results[1], Exception) or results[1].reason is None
    await until(lambda: len(master.children()) == 2 and victim not in master.children())
    await asyncio.gather(*(say("chat", url) for _ in range(6)))

    async def all_are_counted():
        return await guard.metric("replies_total") == 7

    await until(all_are_counted)


async def test_an_https_upstream_under_a_prefix(stack, process_before, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    upstream, outer = Scripted(Reply(GOOD + LOOP), Reply(REST), prefix="/team/glm"), servers.free_port()
    runner = new_runner(upstream.app, drain=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", outer, ssl_context=tls).start()
    url, _ = await process_before(f"https://127.0.0.1:{outer}/team/glm/v1")
    assert (await say("chat", url)).content.endswith(REST)
    assert [request.headers["Authorization"] for request in upstream.seen] == ["Bearer client-key"] * 2


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstd.compress)])
async def test_compressed_requests_are_guarded(guarded, http, name, pack):
    setup = await guarded(Reply(GOOD + LOOP), Reply(REST))
    async with http.post(
        setup.url + CHAT, data=pack(json.dumps(HELLO).encode()), headers=JSON | {"Content-Encoding": name}
    ) as r:
        assert b'"healed"' in await r.read()
    async with http.post(setup.url + CHAT, data=b"not packed" * 9, headers=JSON | {"Content-Encoding": name}) as reply:
        assert reply.status == 400


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_64_mb_request_works_and_larger_ones_are_refused(guarded, http):
    setup = await guarded(Reply(GOOD))
    body = json.dumps(HELLO).replace("Hi", "word " * (64 * 2**20 // 5)).encode()
    async with http.post(setup.url + CHAT, data=body, headers=JSON) as reply:
        assert b"[DONE]" in await reply.read()
    bomb = zstd.compress(b" " * (MAX_REQUEST + 1)) * 50
    async with http.post(setup.url + CHAT, data=bomb, headers={"Content-Encoding": "zstd"}) as reply:
        assert reply.status == 413
    reader, writer = await asyncio.open_connection("127.0.0.1", int(setup.url.rpartition(":")[2]))
    writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: {MAX_REQUEST + 1}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()  # before any of the body
    writer.close()


async def test_a_reader_that_stalls_holds_the_upstream_up(guard_for, stack, http):
    events, written = 4_000, []

    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for number in range(events):
            chunk = {"choices": [{"delta": {"content": f" item {number**3}"}}], "padding": "x" * 30_000}
            await response.write(b"data: %b\n\n" % json.dumps(chunk).encode())
            written.append(number)
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post(CHAT, endless)
    setup = await guard_for(await stack.enter_async_context(listening(app)), kinds=["runaway"])

    async def stands_still():
        before = len(written)
        await asyncio.sleep(0.5)
        return 0 < before == len(written)

    async with http.post(setup.url + CHAT, json=HELLO) as reply:
        await until(stands_still)
        assert len(written) < events / 4  # the rest of the 120 MB is not in our memory
        assert (await reply.read()).count(b"data: ") == events + 1
