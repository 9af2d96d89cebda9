"""Starts the lab on loopback, as a context manager that gives its URL."""

import asyncio
import sys
from contextlib import asynccontextmanager, contextmanager

from rerail.proxy.server import listening
from testbed.servers import free_port, running


@contextmanager
def lab(*faults, flags=()):
    """`rerail lab serve` on one thread, with faults such as "stop-set" or "long-context:tokens=256"."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "rerail", "lab", "serve", "--port", str(port), *flags]
    command += [f"--fault={fault}" for fault in faults]
    with running(command, f"{url}/health", {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}):
        yield url


@asynccontextmanager
async def serving(engine):
    """The same server in this process, for an `Engine` whose model is loaded already."""
    from rerail.lab.server.app import Server

    server = Server(engine)
    async with listening(server.app) as url:
        driver = asyncio.create_task(server.driver.run())
        try:
            yield url
        finally:
            driver.cancel()
            await asyncio.wait([driver])


def logits_along(engine, prompt, continuation):
    """Before each token of the continuation, as decoding meets them."""
    from rerail.lab.engine.batch import forced, run

    sequences = forced([prompt], [continuation])
    return run(engine, sequences, scored=sequences)[0]
