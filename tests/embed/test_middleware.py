"""`rerail.Middleware` in a Starlette application that is built as vLLM's is."""

import asyncio
from functools import partial

import pytest
from prometheus_client import REGISTRY
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

import rerail
from testbed.dialects import STREAMS, Reply
from tests.clients import say
from tests.drivers import serving_asgi
from tests.texts import GOOD, LOOP, REST
from tests.waiting import until

CHAT = "/v1/chat/completions"


class Engine:
    """Loops without end unless it is asked to continue, and wants a key on every path."""

    def __init__(self, **options):
        self.generating, self.refused, self.cleaned_up = 0, [], 0
        self.app = Starlette(routes=[Route(CHAT, self.chat, methods=["POST"]), Route("/v1/models", self.models)])
        self.app.add_middleware(lambda app: partial(self.check_key, app))
        self.app.add_middleware(GZipMiddleware, minimum_size=1)
        self.app.add_middleware(rerail.Middleware, **options)

    async def check_key(self, app, scope, receive, send):
        if (b"authorization", b"Bearer client-key") not in scope["headers"]:
            self.refused.append(scope["path"])
            app = JSONResponse({"error": "Unauthorized"}, 401)
        await app(scope, receive, send)

    async def models(self, request):
        return JSONResponse({"data": [{"id": "m", "owned_by": "vllm"}]})

    async def chat(self, request):
        body = await request.json()
        if body["model"] == "broken":
            raise LookupError
        reply = Reply(REST) if body.get("continue_final_message") else Reply(GOOD + LOOP[:3000], hangs=True)
        events = self.generate(STREAMS[CHAT]([reply], body), reply.hangs)
        return StreamingResponse(events, media_type="text/event-stream", background=BackgroundTask(self.clean_up))

    async def generate(self, events, hangs):
        self.generating += 1
        try:
            for event in events:
                yield event
                await asyncio.sleep(0.001)
            await asyncio.sleep(3600 if hangs else 0)
        finally:
            self.generating -= 1

    async def clean_up(self):
        self.cleaned_up += 1


@pytest.fixture
def serve(stack):
    async def start(**options):
        engine = Engine(**options)
        engine.url = await stack.enter_async_context(serving_asgi(engine.app))
        return engine

    return start


def healed():
    return REGISTRY.get_sample_value("rerail_incidents_total", {"model": "m", "kind": "loop", "action": "healed"}) or 0


async def test_it_heals_behind_the_key_check_and_logs_and_counts_that(serve, caplog):
    engine, before = await serve(), healed()
    assert (await say("chat", engine.url)).content.endswith(REST)
    await until(lambda: healed() == before + 1 and not engine.generating)
    assert engine.refused == [] and engine.cleaned_up
    assert "healed loop in content of m" in caplog.text


async def test_a_request_without_the_key_is_refused_by_the_application(serve, post):
    assert (await post((await serve()).url))[0] == 401


async def test_a_client_that_leaves_ends_the_generation(serve, http):
    engine = await serve(mode="observe")
    body = {"model": "m", "messages": [], "stream": True}
    async with http.post(engine.url + CHAT, json=body, headers={"Authorization": "Bearer client-key"}) as reply:
        await reply.content.readline()
        assert engine.generating == 1
    await until(lambda: not engine.generating)


async def test_an_exception_in_the_application_reaches_the_server(serve, caplog):
    assert "500" in (await say("chat", (await serve()).url, model="broken")).error
    await until(lambda: "LookupError" in caplog.text)


async def test_it_takes_the_proxys_variables_and_file(serve, monkeypatch, tmp_path):
    (tmp_path / "rerail.toml").write_text('port = 7245\nmode = "observe"\n[models.other]\nkinds = []\nmode = "stop"')
    variables = {"CONFIG": tmp_path / "rerail.toml", "MODE": "STOP", "MARKER": "pier beacon", "KEEP_SAMPLING": "yes"}
    for name, value in variables.items():
        monkeypatch.setenv(f"RERAIL_{name}", str(value))
    got = await say("chat", (await serve()).url)
    assert (got.note["kind"], got.content.strip()) == ("runaway", GOOD.partition(" pier")[0])


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("RERAIL_MAX_REASONING", "lots")
    with pytest.raises(ValueError, match=r"RERAIL_\* variables.*max_reasoning"):
        rerail.Middleware(None)
