"""From settings to a running guard: the checks, the port and the banner."""

import contextlib
import errno
import logging
import socket
import sys

from rerail.guard.engines.upstream import Upstream
from rerail.guard.headers import bearer
from rerail.guard.options import SettingsError
from rerail.proxy.admin import is_loopback
from rerail.proxy.client import Client, base_url, new_session
from rerail.proxy.server import run, url_of
from rerail.proxy.service.logs import configure_logs
from rerail.proxy.service.shared import Shared
from rerail.proxy.settings import Settings
from rerail.proxy.store import Database

_OPEN_FILES = 65_536  # a stream takes two, and the usual limit is 1,024


def start(settings: Settings) -> None:
    """Runs the guard until a signal ends it. Raises `SettingsError` or `StoreError` if it cannot start."""
    if settings.workers > 1 and sys.platform == "win32":
        raise SettingsError("Windows has no --workers. Run several guards on ports of their own.")
    database = Database(settings.db)
    with _listen(settings) as listener:
        settings.port = listener.getsockname()[1]
        upstream = base_url(settings.upstream)
        if is_loopback(upstream.host or "") and upstream.port == settings.port:
            raise SettingsError(f"rerail would be its own upstream on port {upstream.port}. Give the engine's URL.")
        configure_logs(settings.log_format)
        shared = Shared(settings.workers)
        _announce(settings, run(_describe_engine(settings)), database, shared.token)
        _raise_open_files_limit()
        if settings.workers > 1:
            from rerail.proxy.service.workers import serve_in_workers

            serve_in_workers(settings, shared, listener)
        else:
            from rerail.proxy.service.process import serve

            serve(settings, shared, listener)


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {settings.port} is in use. Stop what listens there, or choose another with --port."
        else:
            message = f"Cannot listen on {settings.host}:{settings.port} ({error.strerror}). Check --host and --port."
        raise SettingsError(message) from None


async def _describe_engine(settings: Settings) -> str:
    async with new_session() as session:
        client, upstream = (
            Client(session, base_url(settings.upstream), bearer(settings.api_key)),
            Upstream(settings.engine),
        )
        engine = await client.run(upstream.identify(client.server))
    if not upstream.known and not settings.engine:
        return "no answer yet; rerail will ask again at the first request"
    return f"{engine.name} {engine.version}".strip() + f", which in a retry {engine.abilities}"


def _announce(settings: Settings, engine: str, database: Database, own_token: str) -> None:
    url = url_of(settings.host, settings.port)
    is_logged = settings.log_format == "json" or not sys.stdout.isatty()
    query = "" if settings.token or is_logged else f"?token={own_token}"  # a keyless engine may get a key later
    banner = (
        f"rerail guards {base_url(settings.upstream)} in {settings.mode} mode\n"
        f"  engine     {engine}\n"
        f"  base URL   {url}/v1  (for Anthropic and Ollama clients, {url})\n"
        f"  dashboard  {url}/rerail/{query}\n"
        f"  incidents  {database.name}"
    )
    if settings.log_format == "json":
        logging.getLogger("rerail").info("%s", banner)
    else:
        print(banner, flush=True)


def _raise_open_files_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
