import sys
import traceback
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from rerail.tools.errors import ToolError
from rerail.tools.status import COULD_NOT


def give_up(message: str) -> NoReturn:
    typer.echo(f"rerail: {message}", err=True)
    raise typer.Exit(COULD_NOT)


class Commands(TyperGroup):
    """Turns a `ToolError` of any command into its message and exit status 2."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except ModuleNotFoundError:
            raise  # `rerail.__main__` says what to install
        except Exception:  # Python's own status 1 would say that something was found
            traceback.print_exc()
            sys.exit(COULD_NOT)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except ToolError as error:
            give_up(str(error))
