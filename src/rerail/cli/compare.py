from pathlib import Path
from typing import Annotated

import typer

from rerail.cli.errors import give_up
from rerail.cli.options import ModelOption, SensitivityOption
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
            help="A URL; a change to the first server's arm, such as presence_penalty=0.3, model=NAME or mode=heal; "
            "both, as URL,model=NAME; a file from --save; or a published count, such as 73/21504.",
        ),
    ],
    samples: Annotated[
        int | None, typer.Option(min=1, max=MAX_SAMPLES, metavar="N", help="Requests for each arm.", show_default="200")
    ] = None,
    suites: Annotated[
        list[str] | None,
        typer.Option(
            "--suite",
            metavar="NAME",
            help="chat, multilingual, reasoning, checked, tools, agent or all. May be repeated.",
            show_default="the first four",
        ),
    ] = None,
    prompts: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Your own: a line each, CSV, JSON lines or traffic. May be repeated."),
    ] = None,
    fields: Annotated[
        list[str] | None,
        typer.Option("--field", metavar="NAME=PATH", help="Where that file keeps its prompt, or its expected answer."),
    ] = None,
    request: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="A field of every request; null leaves it out. May be repeated.",
            show_default="temperature=0.7, top_p=0.95",
        ),
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, metavar="N", help="Of a reply.", show_default="1024")] = None,
    context: Annotated[
        int | None,
        typer.Option(min=512, max=2**21, metavar="N", help="Tokens in the longest agent prompt.", show_default="16384"),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1, max=1024, metavar="N", help="Requests at once to a server.", show_default="4; 16 with agent"
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Of the prompts and the sampling.", show_default="1")
    ] = None,
    no_cut: Annotated[bool, typer.Option("--no-cut", help="Let failing replies run to their end.")] = False,
    max_rate: Annotated[
        float | None, typer.Option(parser=_share, metavar="RATE", help="Exit 1 if an arm fails more often, as in 2%.")
    ] = None,
    sensitivity: SensitivityOption = None,
    model: ModelOption = None,
    api_key: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", envvar="RERAIL_API_KEY", help="The first server's. Another takes URL,key_env=VARIABLE."
        ),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep the run, to be an arm later.", dir_okay=False, callback=in_a_folder),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start anew, and do not resume.")] = False,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Compare failure rates of builds, models or settings."""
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
        give_up("Interrupted. The same command goes on from here.")
    figures = figures_of(run.arms)
    rulings = list(gate.rulings_on(figures, max_rate))
    conclusion = gate.conclusion_of(rulings, run.doubts)
    emit(report_of(run, figures, rulings, conclusion), format, output)
    raise typer.Exit(conclusion.status)
