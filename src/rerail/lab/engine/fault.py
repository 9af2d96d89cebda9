"""The places where a fault can act. None of them is the text of a reply."""

from random import Random
from typing import Any, ClassVar, NamedTuple

import torch
from msgspec import Struct

from rerail.lab.engine.pages import Pages
from rerail.lab.engine.runner import Runner
from rerail.lab.engine.sequence import Sequence
from rerail.lab.model import Model


class EngineState(NamedTuple):
    """The parts of an engine that a fault may act on."""

    runner: Runner
    pages: Pages
    running: list[Sequence]
    chance: Random


class Fault(Struct, frozen=True, forbid_unknown_fields=True):
    """A fault overrides the hooks where it acts. Its fields are its settings."""

    name: ClassVar[str]
    bare: ClassVar[str] = ""  # the settings that its name alone stands for

    def alter(self, network: Any) -> None:
        """Changes the engine's copy of the network."""

    def chat_template(self) -> str | None:
        """One to use in place of the model's."""
        return None

    def ignored_stops(self, model: Model) -> frozenset[int]:
        """Stop tokens that do not stop."""
        return frozenset()

    def admitted(self, engine: EngineState, sequence: Sequence) -> None:
        """A sequence has its pages, and is about to join the running ones."""

    def after_step(self, engine: EngineState) -> None:
        """The running sequences have written to their pages."""

    def draft(self, sequence: Sequence) -> list[int]:
        """The tokens to speculate on next."""
        return []

    def accepts_anyway(self, drafted: int, logits: torch.Tensor) -> bool:
        """Whether to keep a drafted token, whichever one was sampled."""
        return False

    def settled(self, sequence: Sequence) -> int:
        """How many of its tokens this fault will not write to again. Only those may be shared."""
        return sequence.computed
