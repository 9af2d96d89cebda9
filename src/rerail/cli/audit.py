import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import ApiKeyOption, FieldOption, ModelOption
from rerail.cli.output import FormatOption, OutputOption, emit, protect

if TYPE_CHECKING:
    from rerail.tools.audit.result import Result
    from rerail.tools.audit.run import Settings

_KEY = "RERAIL_REFERENCE_KEY"


def audit(
    url: Annotated[str, typer.Argument(help="The server, with or without /v1.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Your own prompts: any log that scan reads, or one prompt a line."),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A trusted server that scores the tokens. Its key is RERAIL_REFERENCE_KEY."),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, metavar="N", help="Replies to check.", show_default="48, or until drift shows"),
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(
            min=256,
            max=10**7,
            metavar="TOKENS",
            help="About how long the longest prompt is.",
            show_default="2048; for your own prompts, all that fits",
        ),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=2, max=1024, metavar="N", help="Requests at once, under load.")] = 8,
    budget: Annotated[float, typer.Option(min=1, max=10**6, metavar="SECONDS", help="The longest it may run.")] = 600,
    limit: Annotated[
        float | None,
        typer.Option(
            min=1e-6, max=1, metavar="KL", help="The mean KL divergence that counts as drift.", show_default="0.01"
        ),
    ] = None,
    model: ModelOption = None,
    fields: FieldOption = None,
    api_key: ApiKeyOption = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Find damage before any reply fails, by scoring a server's own tokens again."""
    import asyncio

    from rerail.tools.audit.report import report_of
    from rerail.tools.audit.result import LIMIT
    from rerail.tools.audit.run import Settings

    if math.isnan(budget) or math.isnan(limit or 0):
        give_up("--budget and --limit take numbers.")
    protect(paths or [], [output])
    settings = Settings(
        samples=samples,
        context=context,
        concurrency=concurrency,
        budget=budget,
        limit=limit or LIMIT,
        paths=paths or (),
        fields=fields or (),
    )
    result = asyncio.run(_run(url, model, api_key, reference, settings))
    emit(report_of(result), format, output)
    raise typer.Exit(result.conclusion.status)


async def _run(url: str, model: str | None, key: str | None, reference: str | None, settings: "Settings") -> "Result":
    import asyncio

    from rerail.proxy.client import new_session
    from rerail.tools.audit.run import Audit
    from rerail.tools.progress import progress_in_time
    from rerail.tools.trials.server import connect, connect_peer

    async with new_session() as session:
        server = await connect(session, url, model, key)
        scorer = await connect_peer(server, reference, os.environ.get(_KEY), _KEY) if reference else None
        running = Audit(server, scorer, settings)
        with progress_in_time(settings.budget) as running.on_progress, suppress(asyncio.CancelledError):
            await running.run()  # after Ctrl-C, the replies so far are reported
        return running.result
