from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import FieldOption
from rerail.cli.output import FormatOption, OutputOption, emit, in_a_folder, protect


def coverage(
    traffic: Annotated[
        list[Path], typer.Argument(help="Files and folders of real requests, in any format that scan reads.")
    ],
    calibration: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Check this calibration set: chat requests, or any format that scan reads."),
    ] = None,
    build: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write a calibration set that matches the traffic. This needs --tokens.",
            dir_okay=False,
            callback=in_a_folder,
        ),
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most tokens that the built set may have.")
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Count tokens with a tokenizer.json, its folder or a model on the Hugging Face Hub. This needs the "
            "tokenizer extra.",
            show_default="an estimate of four bytes per token",
        ),
    ] = None,
    fields: FieldOption = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Check a calibration set against traffic, or build one.

    The command exits with 1 if the set has a gap, 0 if it has none, and 2 if some input could not be read and may hide
    one. With --build alone, the status describes the built set. --field applies only to the traffic.
    """
    from rerail.tools.coverage import run
    from rerail.tools.coverage.report import report_of
    from rerail.tools.coverage.tokens import counter_for
    from rerail.tools.logs import files
    from rerail.tools.logs.formats.flat import Fields
    from rerail.tools.logs.reading import Logs
    from rerail.tools.logs.values import estimated_tokens
    from rerail.tools.progress import progress_in_bytes

    if not calibration and not build:
        give_up("Name a set to check with --calibration FILE, or one to write with --build FILE --tokens N.")
    if bool(build) != bool(tokens):
        give_up("--build FILE and --tokens N go together: the set to write, and its budget.")
    protect([*traffic, calibration], [build, output])
    given = files.find([calibration] if calibration else [])
    logged = files.find(traffic)
    logged = [file for file in logged if file.named or not any(map(file.is_same, given))]
    count = counter_for(tokenizer) if tokenizer else estimated_tokens
    with progress_in_bytes(sum(file.size for file in [*given, *logged])) as advance:
        calibration_logs = Logs(given, Fields(prompts_suffice=True), advance) if calibration else None
        traffic_logs = Logs(logged, Fields(fields or (), prompts_suffice=True), advance)
        result = run.compare(traffic_logs, calibration_logs, count, tokens)
    if build and result.built:
        run.write(result.built, build)
    emit(report_of(result, tokenizer, build), format, output)
    raise typer.Exit(result.conclusion.status)
