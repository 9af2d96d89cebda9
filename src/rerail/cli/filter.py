from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import FieldOption, RayOption, SensitivityOption, WorkersOption
from rerail.cli.output import FormatOption, OutputOption, emit, in_a_folder, protect


def filter_rows(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="The data set, as JSON lines, CSV or Parquet. The first two may be compressed, or come from standard "
            "input if you give -.",
        ),
    ],
    keep: Annotated[
        Path,
        typer.Option(
            metavar="CLEAN",
            help="Write the good rows to this file, in the format of FILE. A name that ends in .gz, .bz2, .xz or .zst "
            "is compressed.",
            dir_okay=False,
            callback=in_a_folder,
        ),
    ],
    reject: Annotated[
        Path | None,
        typer.Option(
            metavar="BAD",
            help="Write the other rows to this file, each with its findings. Otherwise they are only counted.",
            dir_okay=False,
            callback=in_a_folder,
        ),
    ] = None,
    fields: FieldOption = None,
    sensitivity: SensitivityOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Take failed rows out of generated data.

    A preference pair is judged by its chosen side, so it is kept if only its rejected side fails. The command exits
    with 0 if it kept every row, 1 if a row failed, and 2 if none failed but a row or the file could not be judged.
    """
    from rerail.tools.filter.report import report_of
    from rerail.tools.filter.run import filter_file
    from rerail.tools.logs import files
    from rerail.tools.logs.formats.flat import Fields
    from rerail.tools.progress import progress_in_bytes

    if file.is_dir():
        give_up(f"{file} is a folder. Filter one file at a time.")
    protect([file], [keep, reject, output])
    (found,), named = files.find([file]), Fields(fields or ())
    with progress_in_bytes(found.size) as advance:
        totals = filter_file(
            found, keep, reject, named, advance, sensitivity=sensitivity or "normal", workers=workers, ray=ray
        )
    emit(report_of(totals, keep, reject), format, output)
    raise typer.Exit(totals.conclusion.status)
