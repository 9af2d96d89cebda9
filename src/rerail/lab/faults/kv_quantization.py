from typing import Any

import torch

from rerail.lab.engine.fault import EngineState, Fault
from rerail.lab.engine.sequence import Sequence
from rerail.lab.kv.quantizer import KvQuantizer
from rerail.lab.kv.settings import KINDS, KvSettings


class KvQuantization(KvSettings, Fault, frozen=True):
    """A token that leaves the recent window is overwritten, once, with what `OscarCache` would read back."""

    name = "kv-quantization"
    bare = "rotation=none,recent=0"  # since OSCAR's own settings are meant to show no symptom

    def alter(self, network: Any) -> None:
        network.kv_quantizer = KvQuantizer(self, network.config)

    def after_step(self, engine: EngineState) -> None:
        runner = engine.runner
        slots = torch.cat(
            [runner.slots(each.pages)[max(each.settled, self.prefix) : self.settled(each)] for each in engine.running]
        )
        if len(slots):
            for layer, cache in enumerate(runner.cache):
                for index, kind in enumerate(KINDS):
                    by_head = cache[slots, index].transpose(0, 1)
                    cache[slots, index] = runner.network.kv_quantizer.restore(by_head, layer, kind).transpose(0, 1)

    def settled(self, sequence: Sequence) -> int:
        return max(sequence.computed - self.recent, min(sequence.computed, self.prefix))
