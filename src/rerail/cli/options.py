"""Options that mean the same in several commands."""

from typing import Annotated, Literal

import typer

Sensitivity = Literal["low", "normal", "high"]
SENSITIVITY_HELP = "How soon a loop or garble is confirmed."

SensitivityOption = Annotated[Sensitivity | None, typer.Option(help=SENSITIVITY_HELP, show_default="normal")]
ModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model to ask for.", show_default="the server's first")
]
ApiKeyOption = Annotated[str | None, typer.Option(metavar="KEY", envvar="RERAIL_API_KEY", help="The server's key.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes to detect with.", show_default="one a core")
]
RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Detect on this Ray cluster.")]
FieldOption = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="NAME=PATH",
        help="Where an unknown format keeps its text, prompt, id and so on: a column or a JMESPath. May be repeated.",
    ),
]
