"""From the command's options to a server on loopback."""

import asyncio
import contextlib
import socket

from rerail.lab.engine.engine import Engine
from rerail.lab.engine.ledger import Ledger
from rerail.lab.errors import LabError
from rerail.lab.faults import describe, parse
from rerail.lab.model import load
from rerail.lab.server.app import Server
from rerail.proxy.server import listening


def start(model: str, port: int, specs: list[str], context: int, prefix_cache: bool, check_slots: bool) -> None:
    faults = parse(specs)
    try:
        socket.create_server(("127.0.0.1", port)).close()  # to fail before the model is loaded, and not after
    except OSError as error:
        raise LabError(f"Cannot listen on port {port}, which may be in use. Choose another with --port.") from error
    with contextlib.suppress(KeyboardInterrupt):
        ledger = Ledger() if check_slots else None
        engine = Engine(load(model), faults, context=context, prefix_cache=prefix_cache, ledger=ledger)
        asyncio.run(_serve(engine, port))


async def _serve(engine: Engine, port: int) -> None:
    server = Server(engine)
    async with listening(server.app, port) as url:
        print(
            f"rerail's lab serves {engine.model.name} on {engine.runner.cache.device}\n"
            f"  base URL  {url}/v1\n"
            f"  context   {engine.context:,} tokens\n"
            f"  faults    {'  '.join(map(describe, engine.faults)) or 'none'}",
            flush=True,
        )
        await server.driver.run()
