import contextlib
import errno
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rerail.cli.errors import give_up

if TYPE_CHECKING:
    from rerail.proxy.settings import Settings


def _option(name: str, text: str, **more: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar=f"RERAIL_{name.upper().replace('-', '_')}", help=text, show_envvar=False, **more
    )


def serve(
    context: typer.Context,
    upstream: Annotated[
        str | None,
        typer.Argument(envvar="RERAIL_UPSTREAM", show_envvar=False, help="The server to guard, with or without /v1."),
    ] = None,
    host: Annotated[str | None, _option("host", "Address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, _option("port", "Port to listen on.", show_default="7245")] = None,
    mode: Annotated[
        Literal["observe", "stop", "heal"] | None,
        _option("mode", "Only record failures, cut them, or cut and retry.", show_default="heal"),
    ] = None,
    engine: Annotated[
        str | None,
        _option("engine", "vllm, sglang, llamacpp, ollama, colibri or generic.", show_default="ask it"),
    ] = None,
    hold: Annotated[
        Literal["suspect", "all"] | None,
        _option("hold", "'all' holds each reply until it is whole.", show_default="suspect"),
    ] = None,
    keep_sampling: Annotated[bool, _option("keep-sampling", "Never add a penalty to a retry.")] = False,
    max_reasoning: Annotated[
        int | None, _option("max-reasoning", "Close the reasoning after N tokens.", metavar="N")
    ] = None,
    sensitivity: Annotated[
        Literal["low", "normal", "high"] | None,
        _option("sensitivity", "How soon a loop or garble is confirmed.", show_default="normal"),
    ] = None,
    kinds: Annotated[
        list[str] | None, _option("kind", "Look only for loop, garble, runaway or leak. May be repeated.")
    ] = None,
    markers: Annotated[
        list[str] | None, _option("marker", "A further string that ends a turn. May be repeated.")
    ] = None,
    clean_history: Annotated[bool, _option("clean-history", "Take bad spans out of earlier replies.")] = False,
    fallback: Annotated[str | None, _option("fallback", "A server for the last retry.", metavar="URL")] = None,
    fallback_model: Annotated[str | None, _option("fallback-model", "The model to ask it for.")] = None,
    fallback_key: Annotated[str | None, _option("fallback-key", "Its API key. Prefer RERAIL_FALLBACK_KEY.")] = None,
    timeout: Annotated[
        float | None, _option("timeout", "Seconds that the upstream may be silent.", show_default="1800")
    ] = None,
    expose_admin: Annotated[bool, _option("expose-admin", "Pass the engine's admin paths off loopback too.")] = False,
    config: Annotated[Path | None, _option("config", "A TOML file of these options and of models' own.")] = None,
) -> None:
    """Guard a server. Its clients change only their base URL.

    Each option can also be set as a variable, such as RERAIL_MODE.
    """
    from rerail.proxy.server import run
    from rerail.proxy.settings import SettingsError, load

    given = {name: value for name, value in context.params.items() if value is not None and value is not False}
    options = {name: value for name, value in given.items() if name != "config" and value not in ((), [])}
    try:
        settings = load(config, options)
    except SettingsError as error:
        give_up(str(error))
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("rerail").setLevel(logging.INFO)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            run(_serve(settings))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            give_up(f"Port {settings.port} is in use. Stop what listens there, or choose another with --port.")
        give_up(f"Cannot listen on {settings.host}:{settings.port} ({error.strerror}). Check --host and --port.")


async def _serve(settings: "Settings") -> None:
    import asyncio

    from rerail.proxy.admin import is_loopback
    from rerail.proxy.app import Proxy
    from rerail.proxy.server import listening

    proxy = Proxy(settings)
    async with listening(proxy.app, settings.host, settings.port) as url:
        upstream = proxy.upstream
        if is_loopback(upstream.url.host or "") and url.endswith(f":{upstream.url.port}"):
            give_up(f"rerail would be its own upstream on port {upstream.url.port}. Give the engine's URL.")
        engine = (await upstream.identity(upstream.client({}))).engine
        known = upstream.known or settings.engine
        about = f"{engine.name} ({engine.abilities})" if known else "not known yet; the first request will tell"
        typer.echo(
            f"rerail guards {upstream.url} in {settings.mode} mode\n"
            f"  engine    {about}\n"
            f"  base URL  {url}/v1  (Anthropic and Ollama clients: {url})"
        )
        await asyncio.Event().wait()
