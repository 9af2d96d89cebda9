"""`rerail lab` and its three subcommands."""

from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import FieldOption
from rerail.cli.output import FormatOption, OutputOption, emit, in_a_folder, protect
from rerail.report import Report, Sentence, counted
from rerail.tools.status import COULD_NOT

lab = typer.Typer()

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ModelOption = Annotated[str, typer.Option(help="A Llama- or Qwen-style model: its name on the hub, or a folder.")]
_FAULT_HELP = "A fault and its settings, as in weight-quantization:format=int4,group=64. May be repeated."
_FOLDER = Path("rotations")
_GRID_HELP = (
    "As for serve, with | between the values to try: 'kv-quantization:bits=2|4,rotation=none|hadamard'. "
    "Each --fault adds its own cells; + joins faults in one cell."
)
_LENGTHS_HELP = (
    "Context lengths in tokens, as in 512,2K. A shorter prompt is placed after a made-up coding session, "
    "and a longer one loses its middle."
)
_PER_HEAD_HELP = "Fit a rotation for each KV head instead of one for each layer. OSCAR calls this format_version 2."
_SAMPLES_HELP = "Replies in each cell. Prompts are taken in order, and again if they run out."
_JOURNAL_HELP = "Keep the results in this file, so that a wider grid or another format computes only what is missing."


@lab.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    """A real model with real quantizations and planted faults."""
    if context.invoked_subcommand is None:
        _require_extra()
        typer.echo(context.get_help())
        raise typer.Exit(COULD_NOT)


def _require_extra() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        give_up("The lab needs torch and transformers. In a clone of rerail, run: pip install '.[lab]'")


@lab.command()
def serve(
    model: ModelOption = DEFAULT_MODEL,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="Port to listen on. The lab has no keys, so it listens only on loopback."),
    ] = 8000,
    fault: Annotated[list[str] | None, typer.Option(help=_FAULT_HELP, metavar="NAME[:SETTINGS]")] = None,
    check_slots: Annotated[
        bool,
        typer.Option("--check-slots", help="Log the first cache page that is given away while a request reads it."),
    ] = False,
    max_model_len: Annotated[
        int, typer.Option(min=2, help="The context in tokens, unless the model's own is shorter.", metavar="N")
    ] = 8192,
    prefix_caching: Annotated[
        bool, typer.Option("--enable-prefix-caching/--no-enable-prefix-caching", help="Share cached prefixes.")
    ] = True,
) -> None:
    """Serve a real model with vLLM's API, and with the faults that you name.

    These are the faults. Each setting is shown with its default.

    kv-quantization takes the settings of OscarCache: bits=2, group=128, rotation=hadamard, k_clip, v_clip, lloyd_max,
    prefix=64 and recent=256. The name alone means rotation=none,recent=0, which is a plain 2-bit cache.

    slot-reuse lets a share (rate=0.5) of the requests that start beside another take its cache pages. They take
    pages=2 pages of 16 tokens, from page first=0. With first=1, the attention sink survives and the text stays fluent.

    stale-prefix damages a share (rate=1) of the prefix cache's hits of at least tokens=32 tokens. Only a share
    (loaded=0.5) of their layers arrives in time.

    long-context multiplies the rotary positions from tokens=512 onward by factor=4.

    weight-quantization rounds the weights to format=int4, which may be int2 to int6, int8, fp8 or nvfp4. Each group of
    weights has one scale, and group=0 means a whole row. nvfp4 always has groups of 16.

    speculation drafts tokens=3 tokens after a match of ngram=2 tokens. With verifier=faulty, it keeps any draft among
    the top=20 likeliest tokens. The verifier "correct" changes no reply.

    stop-set leaves the end-of-turn token out of the stop tokens.

    template renders chats in the markup of family=llama3, which may be gemma, glm or chatml too.

    overflow holds the residual stream in float16, as in a model whose activations are scale=16 times as large.
    """
    _require_extra()
    from rerail.lab.server.start import start

    start(model, port, fault or [], max_model_len, prefix_caching, check_slots)


@lab.command()
def calibrate(
    file: Annotated[Path, typer.Argument(help="JSON lines of chat requests, such as coverage --build writes.")],
    model: ModelOption = DEFAULT_MODEL,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the two files go.", file_okay=False)] = _FOLDER,
    tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after this many tokens.", show_default="all")
    ] = None,
    per_head: Annotated[bool, typer.Option("--per-head", help=_PER_HEAD_HELP)] = False,
) -> None:
    """Fit OSCAR's rotations of keys and values to a set of requests.

    The model reads each request twice and keeps only running sums, so memory does not grow with the set. A request
    that is longer than the model's context is cut.
    """
    if existing := next(chain(output.glob("[kv]_rotation_*.pt"), output.glob("[kv]_perhead.pt")), None):
        give_up(f"{existing} is from an earlier calibration. Delete it, or choose another folder with --output.")
    _require_extra()
    from rerail.lab import calibrate as calibration
    from rerail.lab.model import load
    from rerail.tools.logs.source import omissions
    from rerail.tools.progress import progress

    requests, sources = calibration.requests_of(file)
    loaded = load(model)
    prompts = calibration.prompts_of(loaded, requests, tokens)
    total = sum(map(len, prompts))
    with progress("Tokens, in two passes", 2 * total) as advance:
        keys, values = calibration.calibrate(loaded, prompts, output, advance, per_head=per_head)
    said = [f"Wrote {keys} and {values}, from {counted(total, 'token')} of {counted(len(prompts), 'request')}."]
    if long := sum(len(prompt) == loaded.context for prompt in prompts):
        said.append(f"{counted(long, 'request')} had to be cut to the model's context of {loaded.context:,} tokens.")
    emit(Report("Calibration", [*map(Sentence, said), *omissions(sources)], {}), "text", None)


@lab.command()
def sweep(
    prompts: Annotated[list[Path], typer.Argument(help="A prompt a line, chat requests, or logs that scan reads.")],
    fault: Annotated[list[str], typer.Option(help=_GRID_HELP, metavar="NAME[:SETTINGS]")],
    model: ModelOption = DEFAULT_MODEL,
    lengths: Annotated[str, typer.Option(metavar="N,N…", help=_LENGTHS_HELP, show_default="the prompts' own")] = "0",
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

    A grid may have 256 cells, and every cell gets the same seeds. With --output FILE.html, the tables have charts.
    After an interruption, the same command continues from the last finished batch of 16 replies. The exit status is 0
    whatever the figures are, and 2 if the sweep could not finish.
    """
    protect(prompts, [output, journal])
    contexts = _lengths(lengths)
    _require_extra()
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
