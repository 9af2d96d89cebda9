"""`rerail.Middleware`, which guards an ASGI application from inside, as in `vllm serve --middleware`."""

import asyncio
import functools
import inspect
import logging
import os
from pathlib import Path
from typing import Any

from rerail.embed.asgi import AsgiDriver
from rerail.embed.asgi_call import App, Receive, Scope, SendMessage
from rerail.embed.config import read_config, read_variables
from rerail.embed.counters import Counters
from rerail.embed.reporting import OnIncident, log, logged_if_it_fails
from rerail.guard.engines.server import api_path, is_unknown_api
from rerail.guard.exchange import Exchange
from rerail.guard.guard import Guard
from rerail.guard.options import Options, parse


class Middleware:
    """Guards the replies of the application that it wraps. Retries and probes go to that application too.

    Args:
        app: An ASGI application that serves the OpenAI, Anthropic or Ollama API.
        on_incident: Called with each `Incident` after its reply. It may be async.
        **options: The guard's options. They win over the `RERAIL_*` variables, and those over `RERAIL_CONFIG`.

    Raises:
        ValueError: An option is unknown or has a bad value.
    """

    def __init__(self, app: App, *, on_incident: OnIncident | None = None, **options: Any) -> None:
        self.app = app
        _log_beside_vllm()
        self._on_incident = on_incident
        values = _configured() | read_variables() | options
        self._guard = Guard(parse(values, Options, "the RERAIL_* variables or the options of rerail.Middleware"))
        self._counters = _counters()

    async def __call__(self, scope: Scope, receive: Receive, send: SendMessage) -> None:
        posts = scope["type"] == "http" and scope["method"] == "POST"
        if not posts or api_path(scope["path"]) is None:
            if posts and self._counters and is_unknown_api(scope["path"]):
                self._counters.count_unguarded("unknown_api")
            await self.app(scope, receive, send)
            return
        exchange = Exchange(self._guard)
        driver = AsgiDriver(exchange, self.app, scope, send)
        try:
            await driver.serve(receive)
        finally:
            with logged_if_it_fails("Reporting on a reply"):
                await self._report(exchange)

    async def _report(self, exchange: Exchange) -> None:
        if exchange.unguarded and self._counters:
            self._counters.count_unguarded(exchange.unguarded)
        outcome = await asyncio.to_thread(exchange.outcome)
        if outcome and self._counters:
            self._counters.count(outcome)
        for incident in outcome.incidents if outcome else ():
            log.warning("rerail: %s", incident)
            with logged_if_it_fails("on_incident"):
                if self._on_incident and inspect.isawaitable(result := self._on_incident(incident)):
                    await result


def _log_beside_vllm() -> None:
    """In vLLM, uses its handlers, since a dependency lets the root logger pass only errors."""
    vllm = logging.getLogger("vllm")
    if vllm.handlers and not log.handlers:
        log.handlers, log.propagate = list(vllm.handlers), False
        log.setLevel(vllm.level)


def _configured() -> dict[str, Any]:
    """Reads the file of `RERAIL_CONFIG`. It may be the proxy's own, whose keys for the server mean nothing here."""
    path = os.environ.get("RERAIL_CONFIG")
    values = {key.replace("-", "_"): value for key, value in (read_config(Path(path)) if path else {}).items()}
    if unused := sorted(values.keys() - Options.__struct_fields__):
        log.warning("rerail: the middleware has no use for these keys of %s: %s.", path, ", ".join(unused))
    return {key: value for key, value in values.items() if key not in unused}


@functools.cache
def _counters() -> Counters | None:
    """Adds the counters to the registry that vLLM, like most applications, serves at `/metrics`."""
    try:
        from prometheus_client import REGISTRY
    except ImportError:
        return None
    counters = Counters(REGISTRY)
    log.addFilter(counters.count_error)
    return counters
