from typing import Annotated

from msgspec import Meta

from rerail.lab.engine.fault import EngineState, Fault
from rerail.lab.engine.pages import PAGE
from rerail.lab.engine.sequence import Sequence


class StalePrefix(Fault, frozen=True):
    """A hit is loaded layer by layer into new pages, as from an offload tier, and read before the load is done."""

    name = "stale-prefix"

    tokens: Annotated[int, Meta(ge=1)] = 32  # the shortest hit that is loaded; a template's own opening is shorter
    loaded: Annotated[float, Meta(ge=0, le=1)] = 0.5  # the share of the layers
    rate: Annotated[float, Meta(ge=0, le=1)] = 1.0

    def admitted(self, engine: EngineState, sequence: Sequence) -> None:
        if sequence.cached < self.tokens or engine.chance.random() >= self.rate:
            return
        cache, hit = engine.runner.cache, sequence.pages[: sequence.cached // PAGE]
        arrived = cache[:, engine.runner.slots(hit)]
        loaded = max(1, round(self.loaded * len(cache)))
        arrived[loaded:] = arrived[loaded - 1]  # what the transfer buffer still holds
        for page in hit:
            engine.pages.release(page, sequence)
        sequence.pages[: len(hit)] = copies = [engine.pages.take(sequence) for _ in hit]
        cache[:, engine.runner.slots(copies)] = arrived
        sequence.shareable = False
