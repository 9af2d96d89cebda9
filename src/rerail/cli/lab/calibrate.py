from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.lab.options import DEFAULT_MODEL, ModelOption, require_extra
from rerail.cli.output import emit
from rerail.report import Report, Sentence, counted

_FOLDER = Path("rotations")


def calibrate(
    file: Annotated[Path, typer.Argument(help="JSON lines of chat requests, such as coverage --build writes.")],
    model: ModelOption = DEFAULT_MODEL,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the two files go.", file_okay=False)] = _FOLDER,
    tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after this many tokens.", show_default="all")
    ] = None,
) -> None:
    """Fit OSCAR's rotations of keys and values to a set of requests."""
    require_extra()
    from rerail.lab import calibrate as calibration
    from rerail.lab.model import load
    from rerail.tools.logs.source import omissions
    from rerail.tools.progress import progress

    requests, sources = calibration.requests_of(file)
    loaded = load(model)
    prompts = calibration.prompts_of(loaded, requests, tokens)
    total = sum(map(len, prompts))
    with progress("Tokens, in two passes", 2 * total) as advance:
        keys, values = calibration.calibrate(loaded, prompts, output, advance)
    said = [f"Wrote {keys} and {values}, from {counted(total, 'token')} of {counted(len(prompts), 'request')}."]
    if long := sum(len(prompt) == loaded.context for prompt in prompts):
        said.append(f"{counted(long, 'request')} had to be cut to the model's context of {loaded.context:,} tokens.")
    emit(Report("Calibration", [*map(Sentence, said), *omissions(sources)], {}), "text", None)
