"""From the command's options to a server on loopback."""

import asyncio
import contextlib
import socket

from aiohttp import web

from rerail.lab.engine.engine import Engine
from rerail.lab.engine.ledger import Ledger
from rerail.lab.errors import LabError
from rerail.lab.faults import describe, parse
from rerail.lab.model import load
from rerail.lab.server.app import Server


def start(model: str, port: int, specs: list[str], context: int, prefix_cache: bool, check_slots: bool) -> None:
    faults = parse(specs)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise LabError(f"Cannot listen on port {port}, which may be in use. Choose another with --port.") from error
    with listener, contextlib.suppress(KeyboardInterrupt):
        ledger = Ledger() if check_slots else None
        engine = Engine(load(model), faults, context=context, prefix_cache=prefix_cache, ledger=ledger)
        print(
            f"rerail's lab serves {model} on {engine.runner.cache.device}\n"
            f"  base URL  http://127.0.0.1:{listener.getsockname()[1]}/v1\n"
            f"  context   {engine.context:,} tokens\n"
            f"  faults    {'  '.join(map(describe, faults)) or 'none'}",
            flush=True,
        )
        asyncio.run(_serve(Server(engine), listener))


async def _serve(server: Server, listener: socket.socket) -> None:
    # A client that leaves cancels its handler, which aborts its sequences.
    runner = web.AppRunner(server.app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await server.driver.run()
    finally:
        await runner.cleanup()
