"""What the lab's commands share."""

from importlib.util import find_spec
from typing import Annotated

import typer

from rerail.cli.errors import give_up

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ModelOption = Annotated[str, typer.Option(help="A Llama- or Qwen-style model: its name on the hub, or a folder.")]


def require_extra() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        give_up("The lab needs torch and transformers. Install them with: pip install 'rerail[lab]'")
