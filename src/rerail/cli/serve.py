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
    lag: Annotated[
        float | None, _option("lag", "The longest that doubtful text is held.", metavar="SECONDS", show_default="30")
    ] = None,
    keep_sampling: Annotated[bool, _option("keep-sampling", "Never add a penalty to a retry.")] = False,
    max_reasoning: Annotated[
        int | None, _option("max-reasoning", "Close the reasoning after N tokens.", metavar="N")
    ] = None,
    max_repeats: Annotated[
        int | None, _option("max-repeats", "End an agent's turn after N calls with the same result.", metavar="N")
    ] = None,
    cut_early: Annotated[
        bool, _option("cut-early", "Get whole replies as streams, so that a failure need not run to its end.")
    ] = False,
    sensitivity: Annotated[Sensitivity | None, _option("sensitivity", SENSITIVITY_HELP, show_default="normal")] = None,
    kinds: Annotated[
        list[str] | None,
        _option("kind", "Look only for loop, garble, runaway, leak or stray. May be repeated.", metavar="KIND"),
    ] = None,
    markers: Annotated[
        list[str] | None, _option("marker", "A further string that ends a turn. May be repeated.", metavar="TEXT")
    ] = None,
    clean_history: Annotated[bool, _option("clean-history", "Take bad spans out of earlier replies.")] = False,
    fallback: Annotated[str | None, _option("fallback", "A server for the last retry.", metavar="URL")] = None,
    fallback_model: Annotated[str | None, _option("fallback-model", "The model to ask it for.")] = None,
    fallback_key: Annotated[str | None, _option("fallback-key", "Its API key. Prefer RERAIL_FALLBACK_KEY.")] = None,
    timeout: Annotated[
        float | None, _option("timeout", "Seconds that the upstream may be silent.", show_default="1800")
    ] = None,
    retry_share: Annotated[
        float | None, _option("retry-share", "The most of the traffic that may be retries.", show_default="0.25")
    ] = None,
    db: Annotated[
        str | None, _option("db", "A SQLite file or a PostgreSQL URL.", show_default="SQLite in your data folder")
    ] = None,
    retention: Annotated[
        float | None, _option("retention", "Days to keep incidents.", show_default="as last set, or 30")
    ] = None,
    record: Annotated[bool, _option("record", "Keep failing requests too, prompts included.")] = False,
    replica: Annotated[
        str | None, _option("replica", "This guard's name in incidents.", show_default="host:port")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"] | None, _option("log-format", "Of the log.", show_default="text")
    ] = None,
    token: Annotated[str | None, _option("token", "For the dashboard and metrics. Prefer RERAIL_TOKEN.")] = None,
    api_key: Annotated[str | None, _option("api-key", "The upstream's, for canaries. Prefer RERAIL_API_KEY.")] = None,
    on_sick: Annotated[
        str | None, _option("on-sick", "Run once when the upstream stays broken.", metavar="COMMAND")
    ] = None,
    workers: Annotated[int | None, _option("workers", "Processes on the one port.", show_default="1")] = None,
    drain: Annotated[
        float | None, _option("drain", "Seconds for replies to finish at SIGTERM.", show_default="120")
    ] = None,
    expose_admin: Annotated[bool, _option("expose-admin", "Pass the engine's admin paths off loopback too.")] = False,
    config: Annotated[Path | None, _option("config", "A TOML file of these options and of models' own.")] = None,
) -> None:
    """Guard a server. Its clients change only their base URL.

    Each option can also be set as a variable, such as RERAIL_MODE.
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
