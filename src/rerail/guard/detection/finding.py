"""What a detector reports."""

from dataclasses import dataclass

KINDS = ("loop", "garble", "runaway", "leak")
"""The kinds that are looked for unless others are named."""
ALL_KINDS = (*KINDS, "stray")
HARMLESS_KINDS = frozenset({"leak", "stray"})
"""The kinds after which a reply goes on soundly, so that nothing is cut."""


@dataclass(frozen=True, slots=True)
class Finding:
    """A failure in a reply. Positions count characters of the text that was fed."""

    kind: str
    """`"loop"`, `"garble"`, `"runaway"`, `"leak"` or, only on request, `"stray"`."""
    onset: int
    """Where the text went bad: `text[:onset]` is worth keeping."""
    at: int
    """How many characters it took to be sure."""
    reason: str
    """One line for a person."""


def excerpt(text: str) -> str:
    """Quote a piece of a reply so that it fits in a reason: short, printable and on one line."""
    return repr(text if len(text) <= 40 else text[:39] + "…")
