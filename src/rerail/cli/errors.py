from typing import NoReturn

import typer

COULD_NOT = 2


def give_up(message: str) -> NoReturn:
    typer.echo(f"rerail: {message}", err=True)
    raise typer.Exit(COULD_NOT)
