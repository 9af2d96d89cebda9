import math
import os
from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import ApiKeyOption, ModelOption
from rerail.cli.output import FormatOption, OutputOption, emit, in_a_folder, protect
from rerail.tools.status import COULD_NOT

_BUDGET, _BUDGET_UNDER_LOAD = 300, 1800  # seconds
_STATUS = {"clean": 0, "problem": 1, "inconclusive": COULD_NOT}
_PROOF = "To prove a fix: rerail compare URL --save before.jsonl now, and rerail compare before.jsonl URL after it."


def doctor(
    url: Annotated[str | None, typer.Argument(help="The server, with or without /v1.")] = None,
    model: ModelOption = None,
    request: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="What failed: a body, a curl command, a transcript, an incident."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            min=1, max=10**6, metavar="SECONDS", help="For the experiments.", show_default="300; 1800 with --load"
        ),
    ] = None,
    load: Annotated[bool, typer.Option("--load", help="Send many requests, 32 at once, to find rare faults.")] = False,
    control: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A known-good build to repeat failures on. Its key is RERAIL_CONTROL_KEY."),
    ] = None,
    model_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="A Hugging Face folder or a GGUF file.")] = None,
    launch: Annotated[Path | None, typer.Option(metavar="FILE", help="The server's command and environment.")] = None,
    log: Annotated[Path | None, typer.Option(metavar="FILE", help="The server's log.")] = None,
    verify: Annotated[
        str | None,
        typer.Option(metavar="SUMS", help="Hash --model-dir against a checksum list or OWNER/NAME@REVISION."),
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Run --launch, and do the restarts that it takes.")
    ] = False,
    repro: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a script that reproduces it.", dir_okay=False, callback=in_a_folder),
    ] = None,
    private: Annotated[bool, typer.Option("--private", help="Let the report and that script hold your text.")] = False,
    api_key: ApiKeyOption = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Find the cause of bad output, by experiment and by reading files."""
    import asyncio

    from rerail.tools.doctor.diagnose import Options, diagnose
    from rerail.tools.doctor.report import report_of
    from rerail.tools.errors import ToolError

    if budget is not None and math.isnan(budget):
        give_up("--budget takes a number of seconds.")
    if not url and (control or load or restart or repro):
        give_up("That takes a server. Give its URL, as in: rerail doctor http://127.0.0.1:8080")
    if not (url or model_dir or launch or log or request):
        give_up("Name a server, as in rerail doctor http://127.0.0.1:8080, or give --model-dir, --launch or --log.")
    if verify and not model_dir:
        give_up("--verify checks the files of --model-dir. Give that too.")
    if restart and not launch:
        give_up("--restart starts the server with the command in --launch. Give that too.")
    protect([request, launch, log, model_dir, Path(verify) if verify else None], [output, repro])
    options = Options(
        url=url,
        budget=budget or (_BUDGET_UNDER_LOAD if load else _BUDGET),
        model=model,
        key=api_key,
        request=request,
        load=load,
        control=control,
        control_key=os.environ.get("RERAIL_CONTROL_KEY"),
        model_dir=model_dir,
        launch=launch,
        log=log,
        verify=verify,
        restart=restart,
        repro=repro,
        private=private,
    )
    try:
        result = asyncio.run(diagnose(options))
    except ToolError as error:
        give_up(str(error))
    emit(report_of(result), format, output)
    if url and result.verdict == "problem":
        typer.echo(_PROOF, err=True)
    raise typer.Exit(_STATUS[result.verdict])
