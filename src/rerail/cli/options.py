"""Options that mean the same in several commands."""

from typing import Annotated, Literal

import typer

Sensitivity = Literal["low", "normal", "high"]
SENSITIVITY_HELP = "How soon the detectors call text a loop or garble."

SensitivityOption = Annotated[Sensitivity | None, typer.Option(help=SENSITIVITY_HELP, show_default="normal")]
ModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model to ask for. Name one if the server has several.")
]
ApiKeyOption = Annotated[str | None, typer.Option(metavar="KEY", envvar="RERAIL_API_KEY", help="The server's API key.")]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="How many processes run the detectors.", show_default="one per core"),
]
RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the detectors on this Ray cluster.")]
FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="NAME=PATH",
        help="Say where an unknown format keeps a field, such as its text, prompt or id. PATH is a column name or a "
        "JMESPath expression. You may repeat this option.",
    ),
]
