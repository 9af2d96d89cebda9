"""The options and the output that every reporting command shares."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.report import Format, Report, render
from rerail.tools.errors import ToolError
from rerail.tools.writing import replacing

_BY_SUFFIX: dict[str, Format] = {".json": "json", ".md": "markdown", ".html": "html", ".htm": "html"}
_OF_DATA = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".xlsx", ".pdf", ".gz")


def in_a_folder(path: Path | None) -> Path | None:
    """Refuses a place that cannot be written before the work is done, and not after."""
    if path and not path.parent.is_dir():
        give_up(f"Cannot write {path}: there is no folder {path.parent}. Create it, or choose another place.")
    return path


def _fit_for_a_report(context: typer.Context, path: Path | None) -> Path | None:
    if path and path.suffix.lower() in _OF_DATA and not context.params.get("format"):
        give_up(f"A report cannot be a {path.suffix} file. End the name in .txt, .md, .html or .json.")
    return in_a_folder(path)


def protect(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuses to write over an input, a file in an input folder, or another output. `-` is standard input."""
    read = [path for path in inputs if path]
    written = [path for path in outputs if path and (path.is_file() or not path.exists())]  # and not /dev/null
    for at, output in enumerate(written):
        if any(output.resolve() == other.resolve() for other in written[:at]):
            give_up(f"{output} is named for two outputs. Give each a file of its own.")
        if output.exists() and any(_holds(path, output) for path in read):
            give_up(f"{output} is an input, and would be overwritten. Write to another file.")


def _holds(source: Path, file: Path) -> bool:
    if source.is_dir():  # no command reads a web page, so a report of that kind may be written again
        in_folder = any(path.is_file() and path.samefile(file) for path in source.rglob("*"))
        return in_folder and file.suffix != ".html"
    try:
        return os.path.samestat(os.fstat(sys.stdin.fileno()) if source == Path("-") else source.stat(), file.stat())
    except OSError:  # the command itself says that an input is missing
        return False


FormatOption = Annotated[
    Format | None,
    typer.Option(
        "--format",
        help="The format of the report.",
        show_default="by the suffix of --output, or else text",
        is_eager=True,
    ),
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output",
        help="Write the report to this file, which may not be an input. A new file has mode 600.",
        dir_okay=False,
        callback=_fit_for_a_report,
    ),
]


def emit(report: Report, format: Format | None, output: Path | None) -> None:
    chosen = format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    if output is None:
        _print(report, chosen)
        return
    try:
        with replacing(output) as file:
            file.write(render(report, chosen).encode())
    except ToolError as error:
        _print(report, chosen)
        give_up(f"{error} The report went to standard output.")
    typer.echo(f"Wrote {output}", err=True)


def _print(report: Report, format: Format) -> None:
    if format == "text" and sys.stdout.isatty():
        typer.echo(render(report, format, terminal=True), nl=False)
    else:
        typer.echo(render(report, format).encode(), nl=False)  # UTF-8, whatever the locale
