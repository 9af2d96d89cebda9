"""The options and the output that every reporting command shares."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.report import Format, Report, render

_BY_SUFFIX: dict[str, Format] = {".json": "json", ".md": "markdown", ".html": "html", ".htm": "html"}


def in_a_folder(path: Path | None) -> Path | None:
    """Refuses a place that cannot be written before the work is done, and not after."""
    if path and not path.parent.is_dir():
        give_up(f"Cannot write {path}: there is no folder {path.parent}. Create it, or choose another place.")
    return path


FormatOption = Annotated[
    Format | None, typer.Option("--format", help="The form of the report.", show_default="text, or as --output ends")
]
OutputOption = Annotated[
    Path | None,
    typer.Option("--output", help="Write the report to this file.", dir_okay=False, callback=in_a_folder),
]


def emit(report: Report, format: Format | None, output: Path | None) -> None:
    chosen = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    if output is None:
        _print(report, chosen)
        return
    try:
        output.write_text(render(report, chosen), encoding="utf-8")
    except OSError as error:
        _print(report, chosen)
        give_up(f"Cannot write {output} ({error.strerror}), so the report went to standard output.")
    typer.echo(f"Wrote {output}", err=True)


def _print(report: Report, format: Format) -> None:
    if format == "text" and sys.stdout.isatty():
        typer.echo(render(report, format, terminal=True), nl=False)
    else:
        typer.echo(render(report, format).encode(), nl=False)  # UTF-8, whatever the locale
