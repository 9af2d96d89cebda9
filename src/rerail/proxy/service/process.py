"""Runs the service in this process until a signal ends it."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import Callable

from aiohttp import web

from rerail.proxy.server import new_runner, run
from rerail.proxy.service.service import Service
from rerail.proxy.service.shared import Shared
from rerail.proxy.settings import Settings

_HEAP_KEPT = 32 * 2**20
_ERROR_SECONDS = 2  # after the drain, in which the replies that are cut off get their error

log = logging.getLogger("rerail")


def serve(
    settings: Settings, shared: Shared, listener: socket.socket, alive: Callable[[], bool] = lambda: True
) -> None:
    """`alive` is asked every second."""
    bytes(_HEAP_KEPT // 2)  # glibc then keeps twice that, where it would map each long request's memory anew
    with contextlib.suppress(KeyboardInterrupt):
        run(_serve(Service(settings, shared), listener, alive))


async def _serve(service: Service, listener: socket.socket, alive: Callable[[], bool]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop.set))

    async def heartbeat() -> None:
        while alive():  # noqa: ASYNC110
            await asyncio.sleep(1)
        stop.set()

    beating = asyncio.create_task(heartbeat())
    runner = new_runner(service.app, service.settings.drain + _ERROR_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=2048).start()
        await stop.wait()
    finally:
        if under_way := service.proxy.in_flight:
            log.info(
                "Stopping: replies under way (%d) get %g s to finish, and are then cut off.",
                under_way,
                service.settings.drain,
            )
        loop.call_later(service.settings.drain, service.proxy.cut_off)
        await runner.cleanup()
        beating.cancel()
