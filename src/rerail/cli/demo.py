import io
import sys
from typing import Annotated

import typer

from rerail.cli.options import ApiKeyOption, ModelOption


def demo(
    url: Annotated[str | None, typer.Argument(help="A server of yours to send the demo's requests to.")] = None,
    model: ModelOption = None,
    api_key: ApiKeyOption = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The token limit of your server's replies.", show_default="200 to 700"),
    ] = None,
) -> None:
    """Show each kind of failure with and without the guard.

    Without a URL, the demo replays recorded replies and needs no engine. With one, it says how long it will take, and
    then streams that server's replies.
    """
    from rerail.proxy.server import run
    from rerail.tools.demo.live import show_live
    from rerail.tools.demo.play import show_recorded

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # token salad does not fit every console's encoding
    run(show_live(url, model, api_key, max_tokens) if url else show_recorded())
