"""Listening on a port."""

import asyncio
import contextlib
import importlib.util
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from aiohttp import web

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    """On uvloop where that exists, which is not on Windows."""
    factory = importlib.import_module("uvloop").new_event_loop if importlib.util.find_spec("uvloop") else None
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(main)


def new_runner(app: web.Application, drain: float) -> web.AppRunner:
    # A client that leaves cancels its handler, which ends the upstream request. aiohttp waits out its timeout twice.
    return web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=drain / 2)


@contextlib.asynccontextmanager
async def listening(app: web.Application, port: int = 0) -> AsyncIterator[str]:
    """Serves an application on loopback for the length of the block, and gives its URL."""
    runner = new_runner(app, drain=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield url_of(*runner.addresses[0])
    finally:
        await runner.cleanup()


def url_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
