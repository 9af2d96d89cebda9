"""No request or reply holds up the others, a timeout blames the right side, and what goes unguarded is counted."""

import asyncio
import json
import threading

import pytest
from aiohttp import web

from rerail.guard.exchange import Exchange
from rerail.guard.masking import masked_json
from rerail.guard.wire import CODECS
from rerail.proxy.server import listening
from testbed.dialects import Reply
from tests.clients import APIS, say
from tests.guard.stepping import chunk
from tests.texts import GOOD, LOOP, REST
from tests.waiting import until

CHAT = "/v1/chat/completions"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
LONG_STREAM = b"".join(chunk(content=f"{n * 7919 % 10007} ", padding="x" * 3000) for n in range(3000)) + chunk("stop")


@pytest.fixture
def steps_on_the_loop(monkeypatch):
    """Lists the bytes that each step on the event loop took in or gave out."""
    sizes, handle = [], Exchange.handle

    def measured(exchange, event, now):
        commands = handle(exchange, event, now)
        if threading.current_thread() is threading.main_thread():
            parts = (getattr(item, name, b"") for item in (event, *commands) for name in ("body", "chunk", "data"))
            sizes.append(max(map(len, parts)))
        return commands

    monkeypatch.setattr(Exchange, "handle", measured)
    return sizes


@pytest.mark.parametrize("mode", ["heal", "observe"])
@pytest.mark.parametrize(
    "reply", [LONG_STREAM, Reply(GOOD, split=lambda text: [text] * 20_000)], ids=["folded", "whole"]
)
async def test_a_large_reply_is_worked_on_off_the_event_loop(guarded, post, steps_on_the_loop, reply, mode):
    status, _, body = await post((await guarded(reply, mode=mode)).url, stream=False, logprobs=True)
    assert status == 200 and len(body) > 10_000 and max(steps_on_the_loop) <= 2**20


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_so_is_a_large_request(guarded, steps_on_the_loop):
    got = await say("chat", (await guarded(Reply(GOOD + LOOP[:3000]), Reply(REST))).url, "Read this. " * 500_000)
    assert got.note["action"] == "healed" and max(steps_on_the_loop, default=0) <= 2**20


def test_a_prompt_full_of_pre_tags_is_no_fill_in_the_middle():
    completion = CODECS["/v1/completions"].request
    assert not completion({"prompt": "<PRE>x</PRE>" * 500_000}).wants_odd_text  # quadratic, this would take an hour
    assert completion({"prompt": "<PRE> def f(): <SUF> return x <MID>"}).wants_odd_text


async def test_a_reply_past_the_limit_gets_an_error_that_says_so(guarded, post, monkeypatch):
    monkeypatch.setattr("rerail.guard.exchange.MAX_HELD", 2**20)
    status, _, body = await post((await guarded(LONG_STREAM)).url, stream=False)
    assert status == 502 and b"over 1 MB" in body


async def test_a_slow_reader_is_not_taken_for_a_silent_upstream(guarded, http):
    setup = await guarded(LONG_STREAM * 2, timeout=0.5, kinds=[])
    async with http.post(setup.url + CHAT, json=HELLO) as reply:
        await asyncio.sleep(1)
        assert await reply.read() == LONG_STREAM * 2


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_the_timeout_holds_for_requests_that_only_pass(guard_for, stack, post, path):
    async def silent(request):
        await asyncio.Event().wait()

    app = web.Application()
    app.router.add_post("/{path:.*}", silent)
    setup = await guard_for(await stack.enter_async_context(listening(app)), timeout=0.1)
    assert (await post(setup.url, path=path, headers={"X-Rerail-Mode": "off"}))[0] == 504


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", APIS)
async def test_a_reply_that_a_shutdown_cuts_ends_in_its_apis_error(guarded, api, stream):
    setup = await guarded(Reply(GOOD if stream else "", hangs=True))
    reply = asyncio.create_task(say(api, setup.url, stream=stream))
    await until(lambda: setup.seen)
    setup.proxy.cut_off()
    assert "shut down" in (await reply).error
    assert await setup.seen[0].was_aborted()


@pytest.mark.parametrize(
    ("reason", "asking"),
    [
        ("mode_off", {"headers": {"X-Rerail-Mode": "off"}}),
        ("malformed_request", {"stream_options": "include_usage"}),
        ("too_many_choices", {"n": 2000}),
        ("unknown_api", {"path": "/generate"}),
        ("unreadable_reply", {}),
    ],
)
async def test_a_request_that_goes_unguarded_is_counted_with_its_reason(guarded, post, reason, asking):
    setup = await guarded(b'data: {"content": "Hi", "stop": true}\n\n')
    through, direct = await post(setup.url, **asking), await post(setup.direct, **asking)
    assert (through[0], through[2]) == (direct[0], direct[2])
    assert (await setup.outcomes(), setup.unguarded) == ([], [reason])


@pytest.mark.parametrize(("host", "passed_on"), [("page.example:7245", True), ("localhost:7245", False)])
async def test_an_engine_on_loopback_sees_a_foreign_host_and_can_refuse_it(guarded, http, host, passed_on):
    setup = await guarded(posing_as="ollama")
    await http.get(f"{setup.url}/api/tags", headers={"Host": host})
    assert (setup.upstream.others[-1].headers["Host"] == host) == passed_on


async def test_a_retry_keeps_the_query(guarded, post):
    setup = await guarded(Reply(GOOD + LOOP), Reply(REST))
    await post(setup.url, path=f"{CHAT}?api-version=1")
    assert [request.query for request in setup.seen] == ["api-version=1"] * 2


async def test_observing_changes_nothing_in_a_request(guarded, post):
    setup = await guarded(Reply(GOOD), mode="observe", clean_history=True, models={"m": {"overrides": {"top_p": 0.5}}})
    turns = [*HELLO["messages"], {"role": "assistant", "content": GOOD + LOOP}, *HELLO["messages"]]
    await post(setup.url, body := json.dumps(HELLO | {"messages": turns}).encode())
    assert setup.seen[0].raw == body


def test_text_that_begins_like_a_data_url_is_masked_and_an_image_is_not():
    image, pasted = "data:image/png;base64,sk/AAAAAAAAAAAAAAAAAAAAAAAA", "data: my own-key-123 failed"
    assert masked_json([image, pasted], ("own-key-123",)) == [image, "data: my [masked] failed"]
