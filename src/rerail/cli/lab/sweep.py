from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.lab.options import DEFAULT_MODEL, ModelOption, require_extra
from rerail.cli.options import FieldOption
from rerail.cli.output import FormatOption, OutputOption, emit, in_a_folder

_FAULT_HELP = (
    "As for serve, with | between the values to try: 'kv-quantization:bits=2|4,rotation=none|hadamard'. "
    "Each --fault adds its own cells; + joins faults in one cell."
)
_SAMPLES_HELP = "Replies in each cell. Prompts are taken in order, and again if they run out."
_JOURNAL_HELP = "Keep the results here, and compute only those that it lacks."


def sweep(
    prompts: Annotated[list[Path], typer.Argument(help="A prompt a line, chat requests, or logs that scan reads.")],
    fault: Annotated[list[str], typer.Option(help=_FAULT_HELP, metavar="NAME[:SETTINGS]")],
    model: ModelOption = DEFAULT_MODEL,
    lengths: Annotated[
        str, typer.Option(metavar="N,N…", help="Context lengths in tokens.", show_default="the prompts' own")
    ] = "0",
    samples: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help=_SAMPLES_HELP)] = 16,
    max_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="The longest reply.")] = 256,
    temperature: Annotated[float, typer.Option(min=0, max=2, metavar="T", help="0 is greedy.")] = 0.7,
    fields: FieldOption = None,
    journal: Annotated[
        Path | None, typer.Option(metavar="FILE", help=_JOURNAL_HELP, dir_okay=False, callback=in_a_folder)
    ] = None,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Measure a grid of quantizations and faults.

    With --output FILE.html, the tables have charts. The same command goes on after an interruption.
    """
    if output and output.resolve() in [path.resolve() for path in [*prompts, journal] if path]:
        give_up(f"{output} is an input, and would be overwritten. Write to another file.")
    contexts = _lengths(lengths)
    require_extra()
    from rerail.lab.model import load
    from rerail.lab.sweep import run
    from rerail.lab.sweep.grid import cells_of
    from rerail.lab.sweep.plan import Plan
    from rerail.lab.sweep.report import report_of
    from rerail.tools.trials.prompts import Prompts

    try:
        cells, source = cells_of(fault), Prompts(prompts, fields or ())
        requests = [prompt.body for prompt in islice(source, samples)]
        plan = Plan(load(model), requests, contexts, samples, max_tokens, temperature)
        results = run.sweep(plan, cells, journal)
    except KeyboardInterrupt:
        give_up("Interrupted. The same command goes on from here.")
    emit(report_of(plan, results, source.sources), format, output)


def _lengths(text: str) -> list[int]:
    try:
        parts = text.upper().replace("|", ",").split(",")
        return sorted({int(part.strip().removesuffix("K")) * (1024 if "K" in part else 1) for part in parts})
    except ValueError:
        give_up(f"--lengths takes numbers of tokens with commas between them, as in 512,2K, and not {text!r}.")
