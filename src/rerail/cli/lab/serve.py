from typing import Annotated

import typer

from rerail.cli.lab.options import DEFAULT_MODEL, ModelOption, require_extra

_FAULT_HELP = (
    "kv-quantization, slot-reuse, stale-prefix, long-context, weight-quantization, speculation, stop-set, template "
    "or overflow, with any settings as in weight-quantization:format=int4,group=64. May be repeated."
)


def serve(
    model: ModelOption = DEFAULT_MODEL,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on, on loopback.")] = 8000,
    fault: Annotated[list[str] | None, typer.Option(help=_FAULT_HELP, metavar="NAME[:SETTINGS]")] = None,
    check_slots: Annotated[
        bool, typer.Option("--check-slots", help="Trace each cache page's owners, and name the first violation.")
    ] = False,
    max_model_len: Annotated[
        int, typer.Option(min=2, help="The context in tokens, unless the model's own is shorter.", metavar="N")
    ] = 8192,
    prefix_caching: Annotated[
        bool, typer.Option("--enable-prefix-caching/--no-enable-prefix-caching", help="Share cached prefixes.")
    ] = True,
) -> None:
    """Serve a real model with vLLM's API, and with the faults that you name."""
    require_extra()
    from rerail.lab.server.start import start

    start(model, port, fault or [], max_model_len, prefix_caching, check_slots)
