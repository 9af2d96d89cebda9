from typing import Annotated

from msgspec import Meta

from rerail.lab.engine.fault import EngineState, Fault
from rerail.lab.engine.pages import PAGE
from rerail.lab.engine.sequence import Sequence


class SlotReuse(Fault, frozen=True):
    """To make room for a new request, the cache evicts the oldest pages that a running one still reads."""

    name = "slot-reuse"

    rate: Annotated[float, Meta(ge=0, le=1)] = 0.5  # of the requests that start while another runs
    pages: Annotated[int, Meta(ge=1)] = 2
    first: Annotated[int, Meta(ge=0)] = 0  # without page 0 a model loses its attention sink, and its language with it

    def admitted(self, engine: EngineState, sequence: Sequence) -> None:
        if not engine.running or engine.chance.random() >= self.rate:
            return
        victim = engine.chance.choice(engine.running)
        taken = victim.pages[self.first : min(self.first + self.pages, victim.settled // PAGE)]
        places = range(max(1, sequence.cached // PAGE), len(sequence.pages))  # its own first page is a sink too
        for place, page in zip(places, taken, strict=False):
            for reader in engine.pages.holders[page]:
                reader.shareable = False  # or the damage would outlive the overlap, as a fault of the prefix cache
            engine.pages.release(sequence.pages[place], sequence)
            engine.pages.evict(page)
            sequence.pages[place] = engine.pages.take(sequence)
