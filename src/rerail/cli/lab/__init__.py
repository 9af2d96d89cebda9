import typer

from rerail.cli.errors import COULD_NOT
from rerail.cli.lab.calibrate import calibrate
from rerail.cli.lab.options import require_extra
from rerail.cli.lab.serve import serve
from rerail.cli.lab.sweep import sweep

lab = typer.Typer()
lab.command()(serve)
lab.command()(calibrate)
lab.command()(sweep)


@lab.callback(invoke_without_command=True)
def main(context: typer.Context) -> None:
    """A real model with real quantizations and planted faults."""
    if context.invoked_subcommand is None:
        require_extra()
        typer.echo(context.get_help())
        raise typer.Exit(COULD_NOT)
