import pytest

from rerail.proxy.server import listening
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import CANCELLED, connect
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.texts import GOOD

HI = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5000}
LOOP = GOOD + " And then the boats come home again." * 200


@pytest.fixture
def serving(stack, http):
    async def start(*replies):
        upstream = Scripted(*replies, engine="ollama")
        return await connect(http, await stack.enter_async_context(listening(upstream.app))), upstream

    return start


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/api/chat"])
async def test_a_healthy_reply_is_heard_whole(serving, path):
    server, upstream = await serving(Reply(GOOD, "Let me see.", [("look", '{"at": 1}')]))
    trial = await server.send(HI, path)
    assert trial.healthy and trial.ending and trial.tokens > 10
    assert (trial.content, trial.reasoning, trial.calls[0][0]) == (GOOD, "Let me see.", "look")
    assert (upstream.seen[0].body["model"], upstream.seen[0].headers["X-Rerail-Mode"]) == ("m", "off")


async def test_a_failure_is_cut_unless_it_is_wanted_whole(serving):
    server, upstream = await serving(Reply(LOOP, hangs=True), Reply(LOOP, reason="length"))
    cut, uncut, whole = await server.send(HI), await server.send(HI, cut=False), await server.send(HI, whole=True)
    assert await upstream.seen[0].was_aborted()
    assert [trial.failure.kind for trial in (cut, uncut, whole)] == ["loop"] * 3
    assert (cut.ending, uncut.ending, uncut.content, whole.content) == ("", "length", LOOP, LOOP)


@pytest.mark.parametrize("reply", [Reply("No room.", status=500), Reply(GOOD, dies="eof"), Reply(GOOD, dies="reset")])
async def test_an_error_is_neither_healthy_nor_failed(serving, reply):
    server, _ = await serving(reply)
    trial = await server.send(HI)
    assert trial.error and not trial.healthy and not trial.failure


async def test_a_request_can_be_cancelled(serving):
    server, upstream = await serving(Reply(GOOD, hangs=True))
    assert (await server.send(HI, cancel_after=3)).error == CANCELLED
    assert await upstream.seen[0].was_aborted()


async def test_a_server_that_is_down_is_named(http, unused_tcp_port):
    with pytest.raises(ToolError, match="Nothing answers"):
        await connect(http, f"http://127.0.0.1:{unused_tcp_port}")
