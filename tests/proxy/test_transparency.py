"""What the guard must leave alone, and what it does when something breaks."""

import gzip
import json

import pytest

from rerail.guard.detection import Watch
from rerail.guard.healing.judge import ReplyJudge
from rerail.proxy.admin import is_admin
from rerail.proxy.server import listening
from testbed.dialects import STREAMS, Reply
from testbed.scripted import Scripted
from tests.clients import say
from tests.texts import GOOD, LOOP, REST, THOUGHT

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp", "ollama", "colibri", "generic"])
@pytest.mark.parametrize("usage", [{}, {"stream_options": {"include_usage": True}}])
async def test_a_healthy_stream_is_the_upstreams_own_bytes(guarded, post, engine, usage):
    setup = await guarded(Reply(GOOD, THOUGHT, [("f", "{}")]), posing_as=engine)
    direct, guarded_ = await post(setup.direct, **usage), await post(setup.url, **usage)
    assert guarded_[2] == direct[2] and len(setup.seen) == 2


@pytest.mark.parametrize("path", STREAMS)
async def test_so_it_is_on_every_api_and_the_request_is_the_clients_own_bytes(guarded, post, path):
    setup = await guarded(Reply(GOOD), posing_as="generic")
    said = (
        '"prompt": "Go"'
        if path in ("/v1/completions", "/api/generate")
        else '"messages": [{"role":"user","content":"Go"}]'
    )
    body = f'{{ "model": "m", "stream": true, "input": "Go", "top_p": 0.90, {said} }}'.encode()
    assert (await post(setup.url, body, path))[2] == (await post(setup.direct, body, path))[2]
    assert setup.seen[0].raw == body


async def test_every_request_with_a_body_says_that_it_is_json(guarded):
    setup = await guarded(Reply(GOOD + LOOP), Reply(REST), posing_as="sglang")
    await say("chat", setup.url)
    posted = [request for request in setup.seen + setup.upstream.others if request.raw]
    assert len(posted) > 2 and {request.headers["Content-Type"] for request in posted} == {"application/json"}


async def test_a_whole_reply_keeps_unknown_fields(guarded, post):
    setup = await guarded(Reply(GOOD))
    reply = json.loads((await post(setup.url, stream=False))[2])
    assert (reply["novel"], reply["id"], reply["object"]) == ([1], "chatcmpl-scripted", "chat.completion")
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": GOOD}


async def test_the_first_word_does_not_wait_for_more(guarded, http):
    setup = await guarded(Reply("Hello", hangs=True))
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    async with http.post(setup.url + CHAT, json=body) as reply:
        await reply.content.readuntil(b"Hello")
    assert await setup.seen[0].was_aborted()  # and the client's leaving closed the upstream


@pytest.mark.parametrize("odd", [{"ignore_eos": True}, {"min_tokens": 9}, {"echo": True}, {"prompt_logprobs": 0}])
async def test_a_request_that_wants_odd_text_is_only_observed(guarded, odd):
    setup = await guarded(Reply(LOOP[:3000]))
    got = await say("chat", setup.url, extra=odd)
    assert (got.content, got.note, (await setup.incidents())[0].action) == (LOOP[:3000], None, "observed")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("mode", "recorded"), [("off", 0), ("Observe", 1)])
async def test_the_header_overrides_the_mode(guarded, post, mode, recorded, stream):
    setup = await guarded(Reply(LOOP[:3000]))
    through = await post(setup.url, headers={"X-Rerail-Mode": mode}, stream=stream)
    assert through[2] == (await post(setup.direct, stream=stream))[2]
    assert len(await setup.incidents()) == recorded and "X-Rerail-Mode" not in setup.seen[0].headers


async def test_an_unknown_mode_is_refused(guarded, post):
    status, _, body = await post((await guarded()).url, headers={"X-Rerail-Mode": "fix"})
    assert status == 400 and b"off, observe, stop, heal" in body


async def test_a_marker_in_a_raw_completion_is_recorded_and_not_cut(guarded):
    text = "Fine.<|im_end|>\n<|im_start|>user\nGood."
    setup = await guarded(Reply(text))
    got = await say("completions", setup.url)
    assert (got.content, got.note, (await setup.incidents())[0].kind) == (text, None, "runaway")


@pytest.mark.parametrize("body", [b"{not json", b"[1]", b'{"messages": 3, "stream": true}', b"[" * 100_000])
async def test_a_malformed_request_passes_through(guarded, post, body):
    setup = await guarded(Reply("What?", status=422))
    through, direct = await post(setup.url, body), await post(setup.direct, body)
    assert (through[0], through[2]) == (direct[0], direct[2]) and through[0] >= 400


@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
async def test_unknown_and_malformed_events_pass_through(guarded, post, end):
    events = [
        b": a comment",
        b'data: {"choices":[{"delta":{"content":"Hi"}}]}',
        b"data: {broken",
        b'event: news\ndata: {"choices":"many"}',
        b'data: {"choices":[{"index":7,"delta":{"content":"?"}}]}',
        b'data:{"choices":[{"delta":{},"finish_reason":"stop"}]}',
        b"data: [DONE]",
    ]
    stream = end.join([*events, b""])
    assert (await post((await guarded(stream)).url))[2] == stream


@pytest.mark.parametrize("status", [400, 429, 500])
async def test_the_upstreams_error_is_the_clients(guarded, post, status):
    setup = await guarded(Reply("No.", status=status))
    through = await post(setup.url)
    assert (through[0], json.loads(through[2]), len(setup.seen)) == (status, {"error": {"message": "No."}}, 1)


async def test_a_request_that_cannot_be_streamed_is_checked_afterwards(guarded):
    def engine(request):
        if request.body.get("stream"):
            return Reply("logprobs is not supported with stream", status=400)
        return Reply(REST if request.prefill else GOOD + LOOP[:3000])

    got = await say("chat", (await guarded(engine, cut_early=True)).url, stream=False)
    assert got.content.startswith(GOOD) and got.content.endswith(REST) and got.note["action"] == "healed"


@pytest.mark.parametrize("stream", [True, False])
async def test_a_silent_upstream_times_out(guarded, post, stream):
    setup = await guarded(Reply(GOOD, hangs=True), timeout=0.3, cut_early=True)
    got = await say("chat", setup.url, stream=stream)
    assert "--timeout" in got.error
    if not stream:
        got.content = json.loads((await post(setup.url, stream=False))[2])["rerail"]["partial_text"]
    assert got.content == GOOD


async def test_half_a_call_is_not_sent_when_the_upstream_dies(guarded):
    got = await say("chat", (await guarded(Reply("Hm.", calls=[("f", '{"a": ')], dies="reset"))).url)
    assert (got.content, got.calls) == ("Hm.", []) and got.error


@pytest.mark.parametrize("mode", ["heal", "observe"])
@pytest.mark.parametrize(("owner", "method"), [(Watch, "feed"), (Watch, "finish"), (ReplyJudge, "_read_other")])
async def test_a_bug_of_ours_does_not_break_the_reply(guarded, post, monkeypatch, caplog, owner, method, mode):
    setup = await guarded(Reply(GOOD), posing_as="generic", mode=mode)
    original, broken = getattr(owner, method), []

    def breaks_once(*arguments, **keywords):
        if not broken:
            broken.append(True)
            raise RuntimeError("a bug")
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, method, breaks_once)
    assert (await post(setup.url))[2] == (await post(setup.direct))[2]
    assert "passes unchecked" in caplog.text


async def test_other_paths_and_headers_pass_through(guarded, http, post):
    setup = await guarded(Reply(GOOD))
    setup.upstream.pages["/tokenize"] = {"tokens": [1]}
    async with http.put(f"{setup.url}/tokenize?x=%2F", data=b"\xff raw", headers={"X-Api-Key": "k"}) as reply:
        assert await reply.json() == {"tokens": [1]}
    assert (setup.upstream.others[-1].raw, setup.upstream.others[-1].headers["X-Api-Key"]) == (b"\xff raw", "k")
    await post(setup.url, headers={"Authorization": "Bearer k", "X-Conversation-Id": "1"})
    assert setup.seen[0].headers["Authorization"] == "Bearer k" and "X-Conversation-Id" not in setup.seen[0].headers


@pytest.mark.parametrize("mode", ["heal", "off"])
async def test_a_compressed_request_is_read(guarded, post, mode):
    setup = await guarded(Reply(GOOD))
    body = gzip.compress(json.dumps({"messages": [{"role": "user", "content": "Hi"}], "stream": True}).encode())
    status, _, _ = await post(setup.url, body, headers={"Content-Encoding": "gzip", "X-Rerail-Mode": mode})
    assert status == 200 and "Content-Encoding" not in setup.seen[0].headers


@pytest.mark.parametrize(("options", "status"), [({}, 403), ({"expose_admin": True}, 200)])
async def test_off_loopback_admin_paths_pass_only_on_request(guarded, post, options, status):
    setup = await guarded(host="0.0.0.0", **options)  # as a setting only: the test listens on loopback
    setup.upstream.pages["/flush_cache"] = {"ok": True}
    assert (await post(setup.url, path="/flush_cache"))[0] == status


def test_admin_paths_are_told_from_the_rest():
    admin = "/sleep /v1/load_lora_adapter /collective_rpc /slots/0 /api/pull //api/delete /v1/models/../../sleep"
    rest = "/v1/models /v1/models/my-lora /v1/embeddings /tokenize /health /metrics /api/tags /api/show /"
    assert all(map(is_admin, admin.split())) and not any(map(is_admin, rest.split()))


async def test_an_upstream_that_starts_later_is_identified_then(guard_for, stack, unused_tcp_port):
    setup = await guard_for(f"http://127.0.0.1:{unused_tcp_port}/v1/")
    assert (await say("chat", setup.url)).error
    upstream = Scripted(Reply(GOOD + LOOP), Reply(REST), engine="llamacpp")
    await stack.enter_async_context(listening(upstream.app, port=unused_tcp_port))
    assert (await say("chat", setup.url)).note["action"] == "healed"
    assert "dry_multiplier" in upstream.seen[1].body
