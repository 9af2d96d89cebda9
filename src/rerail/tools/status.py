"""The exit status of every command. Status 0 needs evidence."""

from collections.abc import Sequence
from typing import NamedTuple

NOTHING_FOUND, FOUND, COULD_NOT = 0, 1, 2


class Conclusion(NamedTuple):
    """What a command found, and the doubts that could hide more.

    A doubt is a clause that counts what was unread, lost, redacted, errored or too few to tell, such as "3 lines were
    skipped". What could not change the answer is no doubt.
    """

    found: bool
    doubts: Sequence[str] = ()

    @property
    def status(self) -> int:
        """A finding stands whatever else is unknown. Finding nothing counts only if there is no doubt."""
        if self.found:
            return FOUND
        return COULD_NOT if self.doubts else NOTHING_FOUND

    def headline(self, result: str) -> str:
        """Puts the doubts into the first sentence of a report. `result` has no full stop."""
        if not self.doubts:
            return f"{result}."
        doubts = ", and ".join(self.doubts)
        return f"{result}. Also, {doubts}." if self.found else f"Inconclusive. {result}, but {doubts}."
