import sys
from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import FieldOption, RayOption, SensitivityOption, WorkersOption
from rerail.cli.output import FormatOption, OutputOption, emit, protect


def scan(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="The files and folders to scan. Give - or nothing to read standard input."),
    ] = None,
    fields: FieldOption = None,
    sensitivity: SensitivityOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Find failed replies in logs and transcripts.

    The report tells how often replies fail, where, and since when. The command exits with 1 if it found a failure, 0 if
    it saw every reply whole and found none, and 2 otherwise.
    """
    from rerail.tools.logs import files
    from rerail.tools.logs.formats.flat import Fields
    from rerail.tools.logs.reading import Logs
    from rerail.tools.progress import progress_in_bytes
    from rerail.tools.scan import run
    from rerail.tools.scan.report import report_of

    if not paths and sys.stdin.isatty():
        give_up("Name the files or folders to scan, or pipe a log in.")
    paths = paths or [files.STDIN]
    protect(paths, [output])
    found = files.find(paths)
    with progress_in_bytes(sum(file.size for file in found)) as advance:
        logs = Logs(found, Fields(fields or ()), advance)
        tally = run.scan(logs, sensitivity=sensitivity or "normal", workers=workers, ray=ray)
    emit(report_of(tally), format, output)
    raise typer.Exit(tally.conclusion.status)
