"""`rerail.wrap` with the official SDKs and with httpx: what it heals, and what it leaves as it was."""

import asyncio
import copy
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import openai
import pytest

import rerail
from rerail.proxy.server import listening
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.texts import GOOD, LOOP, REST
from tests.waiting import until

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Tell me."}]}
LOOPS = Reply(GOOD + LOOP[:3000])


def loops_once(request):
    return Reply(REST) if request.prefill else LOOPS


@pytest.fixture
def engine(stack):
    async def start(*replies):
        upstream = Scripted(*replies)
        upstream.url = await stack.enter_async_context(listening(upstream.app))
        return upstream

    return start


def sdk(upstream, kind=openai.OpenAI, **settings):
    url = upstream.url + ("/v1" if "OpenAI" in kind.__name__ else "")
    return kind(base_url=url, api_key="client-key", **{"max_retries": 0} | settings)


async def called(function, *arguments, **keywords):
    """Calls a sync client in a thread, since its upstream runs in this event loop, and awaits an async one."""
    result = await asyncio.to_thread(function, *arguments, **keywords)
    return await result if asyncio.iscoroutine(result) else result


async def text_of(stream):
    chunks = [chunk async for chunk in stream] if hasattr(stream, "__aiter__") else await called(list, stream)
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


both = pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])


@both
async def test_an_openai_client_is_healed_and_the_original_is_not(engine, kind):
    original, incidents = sdk(await engine(loops_once), kind, default_headers={"X-Team": "a"}, timeout=77), []
    client = rerail.wrap(original, on_incident=incidents.append)
    assert (type(client), client.timeout, client.default_headers["X-Team"]) == (kind, 77, "a")
    assert (await text_of(await called(client.chat.completions.create, **HELLO, stream=True))).endswith(REST)
    assert [(incident.kind, incident.action) for incident in incidents] == [("loop", "healed")]
    await called(client.close)
    assert (await called(original.chat.completions.create, **HELLO)).choices[0].message.content == LOOPS.content


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
async def test_an_anthropic_client_is_healed(engine, kind):
    client = rerail.wrap(sdk(await engine(loops_once), kind))
    message = await called(client.messages.create, **HELLO, max_tokens=2000)
    assert type(client) is kind and message.content[0].text.endswith(REST)


@pytest.mark.parametrize("kind", [httpx.Client, httpx.AsyncClient, httpx2.Client, httpx2.AsyncClient])
async def test_an_http_client_is_healed_and_keeps_its_settings_to_itself(engine, kind):
    upstream = await engine(loops_once)
    original = kind(base_url=upstream.url, headers={"X-Team": "a"}, verify=False)
    client = rerail.wrap(original, mode="stop")
    client.headers["X-Team"] = "b"
    reply = (await called(client.post, "/v1/chat/completions", json=HELLO)).json()
    assert (type(client), reply["rerail"]["action"], upstream.seen[0].headers["X-Team"]) == (kind, "stopped", "b")
    assert original.headers["X-Team"] == "a" and (await called(client.get, "/v1/models")).status_code == 200


@pytest.mark.parametrize(
    ("client", "options", "error", "message"),
    [
        ("http://127.0.0.1", {}, TypeError, "takes an OpenAI, .* and not str"),
        (httpx.Client(verify=False), {"mood": "stop"}, ValueError, "nearest known one is 'mode'"),
        (httpx.Client(verify=False), {"mode": "fix"}, ValueError, "one of off, observe, stop, heal"),
        (httpx.Client(verify=False), {"on_incident": asyncio.sleep}, TypeError, "only for an async client"),
    ],
)
def test_what_it_cannot_take_gets_a_clear_error(client, options, error, message):
    with pytest.raises(error, match=message):
        rerail.wrap(client, **options)


@both
async def test_an_exception_in_on_incident_costs_no_reply(engine, kind, caplog):
    client = rerail.wrap(sdk(await engine(loops_once), kind), on_incident=lambda incident: 1 / 0)
    assert (await called(client.chat.completions.create, **HELLO)).choices[0].message.content.endswith(REST)
    assert "ZeroDivisionError" in caplog.text


async def test_on_incident_may_be_async(engine):
    incidents = asyncio.Queue()
    client = rerail.wrap(sdk(await engine(loops_once), openai.AsyncOpenAI), on_incident=incidents.put)
    await client.chat.completions.create(**HELLO)
    assert "healed loop in content of m" in str(incidents.get_nowait())


async def test_the_callers_messages_are_never_changed(engine):
    upstream = await engine(Reply(REST))
    messages = [*HELLO["messages"], {"role": "assistant", "content": GOOD + LOOP}, *HELLO["messages"]]
    before = copy.deepcopy(messages)
    await called(rerail.wrap(sdk(upstream), clean_history=True).chat.completions.create, model="m", messages=messages)
    assert messages == before != upstream.seen[0].body["messages"]


async def test_threads_and_tasks_share_a_client(engine):
    upstream = await engine(loops_once)
    threaded, tasked = (rerail.wrap(sdk(upstream, kind)) for kind in (openai.OpenAI, openai.AsyncOpenAI))
    with ThreadPoolExecutor(8) as pool:
        in_threads = [asyncio.wrap_future(pool.submit(threaded.chat.completions.create, **HELLO)) for _ in range(8)]
        replies = await asyncio.gather(*in_threads, *(tasked.chat.completions.create(**HELLO) for _ in range(8)))
    assert {reply.choices[0].message.content.endswith(REST) for reply in replies} == {True}


@both
@pytest.mark.parametrize("how", ["closed", "dropped"])
async def test_a_stream_that_is_left_early_ends_the_request(engine, kind, how):
    upstream = await engine(Reply(GOOD, hangs=True))
    client = rerail.wrap(sdk(upstream, kind))
    stream = await called(client.chat.completions.create, **HELLO, stream=True)
    if how == "closed":
        await called(stream.close)
    del stream
    await asyncio.sleep(0)
    gc.collect()
    assert await upstream.seen[0].was_aborted()


async def test_cancelling_a_task_ends_the_request_and_leaves_no_task_behind(engine):
    upstream = await engine(Reply(hangs=True))
    asking = asyncio.create_task(rerail.wrap(sdk(upstream, openai.AsyncOpenAI)).chat.completions.create(**HELLO))
    await until(lambda: upstream.seen)
    asking.cancel()
    assert await upstream.seen[0].was_aborted()
    await until(lambda: not [task for task in asyncio.all_tasks() if "Driver" in repr(task)])


@both
async def test_the_sdks_own_timeouts_and_retries_work_as_without_it(engine, kind):
    upstream = await engine(Reply("Busy.", status=503), Reply(hangs=True), Reply(GOOD))
    client = rerail.wrap(sdk(upstream, kind, max_retries=1))
    with pytest.raises(openai.APITimeoutError):
        await called(client.chat.completions.create, **HELLO, timeout=1)
    assert len(upstream.seen) == 2
    assert (await called(client.chat.completions.create, **HELLO)).choices[0].message.content == GOOD


@both
async def test_a_stream_that_breaks_raises_what_it_would_without_it(engine, kind):
    original, raised = sdk(await engine(Reply(GOOD, dies="reset")), kind), []
    for client in (original, rerail.wrap(original)):
        with pytest.raises(Exception, match=r"(?i)connection|body") as error:
            await text_of(await called(client.chat.completions.create, **HELLO, stream=True))
        raised.append(error.type)
    assert raised[0] is raised[1]


@both
async def test_raw_responses_and_copies_are_guarded(engine, kind):
    client = rerail.wrap(rerail.wrap(sdk(await engine(loops_once), kind), mode="stop")).with_options(timeout=9)
    raw = await called(client.chat.completions.with_raw_response.create, **HELLO)
    assert raw.http_response.http_version == "HTTP/1.1" and raw.headers["Server"]
    assert raw.parse().model_extra["rerail"]["action"] == "healed"


@pytest.mark.parametrize("owned", [True, False])
def test_closing_it_closes_the_connections_only_if_nobody_has_the_original(owned):
    transport, closed = httpx.MockTransport(print), []
    transport.close = lambda: closed.append(True)
    originals = [httpx.Client(transport=transport)]
    with rerail.wrap(originals[0] if owned else originals.pop()):
        pass
    assert closed == ([] if owned else [True])


def test_it_needs_only_msgspec():
    program = """
import sys, httpx
class Refuse:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, *sys.modules, "rerail", "msgspec"}:
            raise ModuleNotFoundError(name, name=name)
REPLY = {"choices": [{"message": {"content": "Yes." + " And so on it goes." * 99}, "finish_reason": "length"}]}
client = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200, json=REPLY)))
for heavy in ("rich", "click", "pygments"):
    sys.modules.pop(heavy, None)
sys.meta_path.insert(0, Refuse())
import rerail
rerail.Middleware(None)
reply = rerail.wrap(client, mode="stop").post("http://h/v1/chat/completions", json={"messages": []})
print(reply.json()["rerail"]["kind"])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("loop\n", "")
