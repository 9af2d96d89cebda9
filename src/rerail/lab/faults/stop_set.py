from rerail.lab.engine.fault import Fault
from rerail.lab.model import Model


class StopSet(Fault, frozen=True):
    """The token with which the chat template ends a turn is missing from the stop set."""

    name = "stop-set"

    def ignored_stops(self, model: Model) -> frozenset[int]:
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        return model.stops.intersection(model.chat(turns, add_generation_prompt=False))
