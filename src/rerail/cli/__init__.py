"""One thin file a command. Each loads what it needs only when it runs."""

from typing import Annotated

import typer

from rerail.cli.audit import audit
from rerail.cli.compare import compare
from rerail.cli.coverage import coverage
from rerail.cli.demo import demo
from rerail.cli.doctor import doctor
from rerail.cli.errors import Commands
from rerail.cli.filter import filter_rows
from rerail.cli.incidents import incidents
from rerail.cli.lab import lab
from rerail.cli.scan import scan
from rerail.cli.serve import serve

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # its tracebacks could show keys
    rich_markup_mode=None,  # loading Rich would double the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command()(serve)
app.command()(demo)
app.command()(scan)
app.command("filter")(filter_rows)
app.command()(incidents)
app.command()(coverage)
app.command()(doctor)
app.command()(audit)
app.command()(compare)
app.add_typer(lab, name="lab")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"rerail {version('rerail')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Detect, stop and heal looping, garbled and runaway replies of self-hosted LLMs."""
