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
_PROOF = (
    "To prove a fix, run rerail compare URL --save before.jsonl before it, "
    "and rerail compare before.jsonl URL after it."
)


def doctor(
    url: Annotated[str | None, typer.Argument(help="The server to test, with or without /v1.")] = None,
    model: ModelOption = None,
    request: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Replay, vary and shrink a request that failed. The file may hold a request body, a curl command, a "
            "transcript or an incident, of up to 64 MB.",
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            min=1,
            max=10**6,
            metavar="SECONDS",
            help="How long the experiments may take. Restarts are not counted.",
            show_default="300, or 1800 with --load",
        ),
    ] = None,
    load: Annotated[
        bool,
        typer.Option(
            "--load",
            help="Look for a rare fault with up to about 20,000 requests, 32 at once. Otherwise the doctor sends about "
            "600, 8 at once.",
        ),
    ] = False,
    control: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Send the requests that failed to this known-good server too. Put its key in RERAIL_CONTROL_KEY.",
        ),
    ] = None,
    model_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Check the model's files: a Hugging Face folder, with or without its weights, or a GGUF file, split "
            "or whole. Only the headers of the weights are read.",
        ),
    ] = None,
    launch: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Check the server's command and variables. The file may hold a command, a script, a pasted terminal "
            "or issue, docker run, a Compose file, a Kubernetes manifest, a systemd unit or a llama.cpp preset, of up "
            "to 1 MB.",
        ),
    ] = None,
    log: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Check the server's log since its last start. The file may be compressed, and may hold up to 64 MB.",
        ),
    ] = None,
    verify: Annotated[
        str | None,
        typer.Option(
            metavar="SUMS",
            help="Hash the files of --model-dir, and compare them with a list of SHA-256 sums or with "
            "OWNER/NAME@REVISION on the Hugging Face Hub. Only the listing is downloaded. A gated model needs "
            "HF_TOKEN.",
        ),
    ] = None,
    restart: Annotated[
        bool,
        typer.Option(
            "--restart",
            help="Start the server with the command in --launch, and restart it with features switched off until the "
            "cause is found. Stop your own server first. This needs Linux or macOS.",
        ),
    ] = False,
    repro: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write a stand-alone Python script that reproduces the failure.",
            dir_okay=False,
            callback=in_a_folder,
        ),
    ] = None,
    private: Annotated[
        bool,
        typer.Option(
            "--private", help="Include your private text in the report and the script: your request and its replies."
        ),
    ] = False,
    api_key: ApiKeyOption = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Find out why a server writes bad text.

    The doctor runs experiments on the server, reads the files that you give it, ranks the causes and suggests a fix for
    each. It exits with 0 if the server is clean, 1 if it found a problem, and 2 if it could not tell.
    """
    import asyncio

    from rerail.tools.doctor.diagnose import Options, diagnose
    from rerail.tools.doctor.report import report_of
    from rerail.tools.errors import ToolError

    if budget is not None and math.isnan(budget):
        give_up("--budget takes a number of seconds.")
    if not url and (control or load or restart or repro):
        give_up("--control, --load, --restart and --repro need a server. Give its URL, such as http://127.0.0.1:8080.")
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
