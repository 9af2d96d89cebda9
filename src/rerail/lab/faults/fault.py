"""The places where a fault can act. None of them is the text of a reply."""

from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

from rerail.lab.engine.sequence import Sequence
from rerail.lab.model import Model

if TYPE_CHECKING:
    from rerail.lab.engine.engine import Engine


class Fault(Struct, frozen=True, forbid_unknown_fields=True):
    """Its fields are its settings."""

    name: ClassVar[str]
    bare: ClassVar[str] = ""  # the settings that its name alone stands for

    def alter(self, network: Any) -> None:
        """Changes the engine's copy of the network."""

    def chat_template(self) -> str | None:
        """One to use in place of the model's."""
        return None

    def unarmed(self, model: Model) -> frozenset[int]:
        """Stop tokens that do not stop."""
        return frozenset()

    def admitted(self, engine: "Engine", sequence: Sequence) -> None:
        """A sequence has its pages, and is about to join the running ones."""

    def after_step(self, engine: "Engine") -> None:
        """The running sequences have written to their pages."""

    def settled(self, sequence: Sequence) -> int:
        """How many of its tokens this fault will not write to again. Only those may be shared."""
        return sequence.computed
