import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from rerail.cli.errors import give_up
from rerail.cli.output import FormatOption, OutputOption, emit

FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="NAME=PATH",
        help="Where an unknown format keeps its text, prompt, id and so on: a column or a JMESPath. May be repeated.",
    ),
]


def scan(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH", help="Files and folders; - or none for standard input.")
    ] = None,
    fields: FieldOption = None,
    sensitivity: Annotated[
        Literal["low", "normal", "high"], typer.Option(help="How soon a loop or garble is confirmed.")
    ] = "normal",
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Processes to detect with.", show_default="one a core")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Detect on this Ray cluster.")] = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Find failed replies in logs, transcripts and evaluation outputs."""
    from rerail.scan import files, run
    from rerail.scan.errors import ScanError
    from rerail.scan.formats.flat import Fields
    from rerail.scan.progress import progress_through
    from rerail.scan.reading import Logs
    from rerail.scan.report import found_something, report_of

    if not paths and sys.stdin.isatty():
        give_up("Name the files or folders to scan, or pipe a log in.")
    try:
        logs = files.find(paths or [files.STDIN], written=[output])
        with progress_through(logs) as advance:
            tally = run.scan(
                Logs(logs, Fields(fields or ()), advance), sensitivity=sensitivity, workers=workers, ray=ray
            )
        emit(report_of(tally), format, output)
    except ScanError as error:
        give_up(str(error))
    raise typer.Exit(1 if found_something(tally) else 0)
