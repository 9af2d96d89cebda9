from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import SensitivityOption
from rerail.cli.output import FormatOption, OutputOption, emit, in_a_folder, protect

MAX_SAMPLES = 1_000_000


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise typer.BadParameter("write it as 0.02 or 2%.")
    return share


def compare(
    arms: Annotated[
        list[str],
        typer.Argument(
            metavar="ARM...",
            help="What to compare. An arm is a URL, a change to the first server's arm (presence_penalty=0.3, "
            "model=NAME or mode=heal), both (URL,model=NAME), a file from --save, or a published count of "
            "length-limited replies (73/21504).",
        ),
    ],
    samples: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_SAMPLES, metavar="N", help="How many requests each arm gets.", show_default="200"),
    ] = None,
    suites: Annotated[
        list[str] | None,
        typer.Option(
            "--suite",
            metavar="NAME",
            help="The built-in prompts to send: chat (greetings and open-ended writing), multilingual (eight "
            "languages), reasoning (searches and proofs), checked (tasks with known answers), tools (tool calls, for "
            "which the server needs its tool parser), agent (long coding sessions, four turns of each in a row), or "
            "all. You may repeat this option.",
            show_default="the first four",
        ),
    ] = None,
    prompts: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Send your own prompts instead, from a text file with one on each line, from CSV, JSON or Parquet, or "
            "from logs that scan reads. They are drawn at random, or repeated if they are fewer than --samples. You "
            "may repeat this option.",
        ),
    ] = None,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            "--field",
            metavar="NAME=PATH",
            help="Say where --prompts keeps a field, as in prompt=COLUMN or expected=COLUMN. The columns prompt, "
            "question, input, messages, expected, answer, target and reference are found without it.",
        ),
    ] = None,
    request: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Set a field of every request, or leave it out with NAME=null. Engines differ in their defaults for "
            "fields such as top_k, so set those when you compare two engines. You may repeat this option.",
            show_default="temperature=0.7, top_p=0.95",
        ),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The token limit of each reply. A reasoning model needs far more.",
            show_default="1024",
        ),
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(
            min=512,
            max=2**21,
            metavar="N",
            help="The tokens in the longest prompt of the agent suite.",
            show_default="16384",
        ),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1024,
            metavar="N",
            help="How many requests each server gets at once.",
            show_default="4, or 16 with the agent suite",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The seed of the prompts and the sampling. Every arm gets the same.", show_default="1"
        ),
    ] = None,
    no_cut: Annotated[
        bool,
        typer.Option(
            "--no-cut",
            help="Let failing replies run to their end, to measure the waste and the length-limited replies.",
        ),
    ] = False,
    max_rate: Annotated[
        float | None,
        typer.Option(
            parser=_share,
            metavar="RATE",
            help="The highest failure rate that passes, such as 2%. Give 100% to measure a baseline with no limit.",
        ),
    ] = None,
    sensitivity: SensitivityOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The model to ask for.",
            show_default="the first arm's if the server has it, or else the server's first",
        ),
    ] = None,
    api_key: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            envvar="RERAIL_API_KEY",
            help="The first server's API key, which goes to no other. Give another server its key as "
            "URL,key_env=VARIABLE.",
        ),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Save the run, so that a later comparison can use it as an arm.",
            dir_okay=False,
            callback=in_a_folder,
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start again instead of resuming an unfinished run.")] = False,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Compare failure rates of builds, models or settings.

    Every arm gets the same requests, and is compared with the first. The command exits with 0 for a pass, 1 if an arm
    is worse than the first or above its limit, and 2 if the evidence is too thin for a pass.
    """
    from rerail.guard.wire.request import given
    from rerail.tools.compare import gate
    from rerail.tools.compare.arms import parse_arms, request_fields
    from rerail.tools.compare.figures import figures_of
    from rerail.tools.compare.report import report_of
    from rerail.tools.compare.run import run_comparison
    from rerail.tools.trials.prompts import Prompts

    if prompts and suites:
        give_up("Give --prompts or --suite, and not both.")
    wanted = parse_arms(arms, model, api_key)
    protect([*(arm for arm in wanted if isinstance(arm, Path)), *(prompts or ())], [output, save])
    options = given(
        samples=samples,
        suites=suites or None,
        request=given(max_tokens=max_tokens) | request_fields(request or ()),
        context=context,
        concurrency=concurrency,
        seed=seed,
        cut=False if no_cut else None,
        sensitivity=sensitivity,
    )
    own_prompts = Prompts(prompts, fields or ()) if prompts else None
    try:
        run = run_comparison(wanted, options, own_prompts, save, fresh=fresh)
    except KeyboardInterrupt:
        give_up("Interrupted. Run the same command to resume.")
    figures = figures_of(run.arms)
    rulings = list(gate.rulings_on(figures, max_rate))
    conclusion = gate.conclusion_of(rulings, run.doubts)
    emit(report_of(run, figures, rulings, conclusion), format, output)
    raise typer.Exit(conclusion.status)
