from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import SENSITIVITY_HELP, Sensitivity


def _option(name: str, text: str, **more: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar=f"RERAIL_{name.upper().replace('-', '_')}", help=text, show_envvar=False, **more
    )


def serve(
    context: typer.Context,
    upstream: Annotated[
        str | None,
        typer.Argument(
            envvar="RERAIL_UPSTREAM", show_envvar=False, help="The URL of the server to guard, with or without /v1."
        ),
    ] = None,
    host: Annotated[str | None, _option("host", "The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, _option("port", "The port to listen on.", show_default="7245")] = None,
    mode: Annotated[
        Literal["observe", "stop", "heal"] | None,
        _option("mode", "At a failure: only record it, stop the reply, or retry.", show_default="heal"),
    ] = None,
    engine: Annotated[
        str | None,
        _option(
            "engine",
            "The server's engine: vllm, sglang, llamacpp, ollama, colibri or generic.",
            show_default="detected",
        ),
    ] = None,
    hold: Annotated[
        Literal["suspect", "all"] | None,
        _option("hold", "Hold back only suspect text, or each reply until it ends.", show_default="suspect"),
    ] = None,
    lag: Annotated[
        float | None,
        _option(
            "lag", "The longest that suspect text is held back, from 0 to 240.", metavar="SECONDS", show_default="30"
        ),
    ] = None,
    keep_sampling: Annotated[
        bool, _option("keep-sampling", "Never add a penalty or change a token in a retry.")
    ] = False,
    max_reasoning: Annotated[
        int | None,
        _option("max-reasoning", "End the reasoning after about N tokens, and ask for the answer.", metavar="N"),
    ] = None,
    max_repeats: Annotated[
        int | None,
        _option(
            "max-repeats", "End an agent's turn once it has made a call N times with the same result.", metavar="N"
        ),
    ] = None,
    cut_early: Annotated[
        bool,
        _option(
            "cut-early", "Cut a loop at once in a reply that is not streamed. The reply may then lack some fields."
        ),
    ] = False,
    sensitivity: Annotated[Sensitivity | None, _option("sensitivity", SENSITIVITY_HELP, show_default="normal")] = None,
    kinds: Annotated[
        list[str] | None,
        _option(
            "kind",
            "Look only for this kind: loop, garble, runaway, leak or stray. May be repeated.",
            metavar="KIND",
            show_default="all but stray",
        ),
    ] = None,
    markers: Annotated[
        list[str] | None,
        _option("marker", "An extra string that ends the model's turn. May be repeated.", metavar="TEXT"),
    ] = None,
    clean_history: Annotated[
        bool, _option("clean-history", "Remove loops and garble from the earlier replies in a request.")
    ] = False,
    fallback: Annotated[
        str | None,
        _option(
            "fallback",
            "Another server for the last retry. It is sent the conversation, but never the client's key.",
            metavar="URL",
        ),
    ] = None,
    fallback_model: Annotated[
        str | None, _option("fallback-model", "The model to request from the fallback server.", metavar="NAME")
    ] = None,
    fallback_key: Annotated[
        str | None, _option("fallback-key", "The fallback server's API key. Prefer RERAIL_FALLBACK_KEY.", metavar="KEY")
    ] = None,
    timeout: Annotated[
        float | None,
        _option(
            "timeout",
            "How long the engine may send nothing before a request fails.",
            metavar="SECONDS",
            show_default="1800",
        ),
    ] = None,
    retry_share: Annotated[
        float | None,
        _option(
            "retry-share",
            "The largest share of the engine's requests that may be retries, from 0 to 1.",
            metavar="SHARE",
            show_default="0.25",
        ),
    ] = None,
    db: Annotated[
        str | None,
        _option(
            "db",
            "Where to store incidents: a SQLite file or a PostgreSQL URL.",
            show_default="SQLite in your data folder",
        ),
    ] = None,
    retention: Annotated[
        float | None,
        _option(
            "retention",
            "How long to keep incidents, for every guard on the database.",
            metavar="DAYS",
            show_default="as last set, or 30",
        ),
    ] = None,
    record: Annotated[bool, _option("record", "Also store each request that fails, with its prompt.")] = False,
    replica: Annotated[
        str | None, _option("replica", "This guard's name in incidents.", metavar="NAME", show_default="host:port")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"] | None, _option("log-format", "The format of the log.", show_default="text")
    ] = None,
    token: Annotated[
        str | None, _option("token", "The token that protects the dashboard and metrics. Prefer RERAIL_TOKEN.")
    ] = None,
    api_key: Annotated[
        str | None,
        _option("api-key", "The engine's API key, for the health check. Prefer RERAIL_API_KEY.", metavar="KEY"),
    ] = None,
    on_sick: Annotated[
        str | None,
        _option("on-sick", "A shell command to run once when every model fails the health check.", metavar="COMMAND"),
    ] = None,
    workers: Annotated[
        int | None, _option("workers", "The number of processes that share the port.", metavar="N", show_default="1")
    ] = None,
    drain: Annotated[
        float | None,
        _option(
            "drain", "How long running replies may take to finish after SIGTERM.", metavar="SECONDS", show_default="120"
        ),
    ] = None,
    expose_admin: Annotated[
        bool, _option("expose-admin", "Forward the engine's admin paths even if --host is not a loopback address.")
    ] = False,
    config: Annotated[
        Path | None, _option("config", "A TOML file with these options, and with settings by model.")
    ] = None,
) -> None:
    """Guard a server. Its clients change only their base URL.

    Each option can also be set as an environment variable, such as RERAIL_MODE.
    """
    from rerail.guard.options import SettingsError
    from rerail.proxy.service.start import start
    from rerail.proxy.settings import load
    from rerail.proxy.store import StoreError

    given = {name: value for name, value in context.params.items() if value is not None and value is not False}
    options = {name: value for name, value in given.items() if name != "config" and value not in ((), [])}
    try:
        start(load(config, options))
    except (SettingsError, StoreError) as error:
        give_up(str(error))
