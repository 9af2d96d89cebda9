from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from rerail.lab.engine.pages import PAGE
from rerail.lab.faults.fault import Fault

if TYPE_CHECKING:
    from rerail.lab.engine.engine import Engine


class SlotReuse(Fault, frozen=True):
    """To make room for a new request, the cache evicts pages that a running one still reads."""

    name = "slot-reuse"

    rate: Annotated[float, Meta(ge=0, le=1)] = 0.5  # of the requests that start while another runs
    pages: Annotated[int, Meta(ge=1)] = 4

    def before_admission(self, engine: "Engine") -> None:
        if not engine.running or engine.chance.random() >= self.rate:
            return
        victim = engine.chance.choice(engine.running)
        filled = victim.pages[: victim.settled // PAGE]
        for page in engine.chance.sample(filled, min(self.pages, len(filled))):
            for reader in engine.pages.holders[page]:
                reader.shareable = False  # or the damage would outlive the overlap, as a fault of the prefix cache
            engine.pages.evict(page)
