import io
import sys
from typing import Annotated

import typer

from rerail.cli.options import ApiKeyOption, ModelOption


def demo(
    url: Annotated[str | None, typer.Argument(help="A server of yours, to run against it live.")] = None,
    model: ModelOption = None,
    api_key: ApiKeyOption = None,
) -> None:
    """See the guard at work, with nothing else to set up."""
    from rerail.proxy.server import run
    from rerail.tools.demo.play import show_live, show_recorded

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # token salad does not fit every console's encoding
    run(show_live(url, model, api_key) if url else show_recorded())
