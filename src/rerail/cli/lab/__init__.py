import typer

from rerail.cli.errors import COULD_NOT
from rerail.cli.lab.options import require_extra

lab = typer.Typer()


@lab.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    """A real model with real quantizations and planted faults."""
    if context.invoked_subcommand is None:
        require_extra()
        typer.echo(context.get_help())
        raise typer.Exit(COULD_NOT)
