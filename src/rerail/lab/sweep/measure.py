"""One batch of samples through one cell: its own replies, and its logits along the faultless model's."""

from bisect import bisect_left
from functools import cached_property

import torch
from msgspec import Struct

from rerail.guard.detection import detect
from rerail.lab.engine.batch import forced, generate, run, sampled
from rerail.lab.engine.engine import Engine
from rerail.lab.engine.sampling import Sampling
from rerail.lab.engine.sequence import Draft, Sequence
from rerail.lab.faults.kv_quantization import KvQuantization
from rerail.lab.faults.stale_prefix import StalePrefix
from rerail.lab.sweep.grid import Cell
from rerail.lab.sweep.plan import Plan

_SCORED = 128  # tokens of a reply; a batch's logits must fit in memory


class Sample(Struct, frozen=True):
    context: int  # tokens at the end of the scoring, so that cells have the same
    failure: str | None
    cut: bool  # by the token limit
    scored: int
    divergence: float | None  # in nats, summed over the scored tokens; None if the logits are not finite
    agreed: int  # tokens at which both models put the same one first
    drafts_outside: tuple[int, int]  # tokens accepted and drafted outside a loop
    drafts_inside: tuple[int, int]


class Batch:
    def __init__(self, plan: Plan, length: int, samples: range) -> None:
        self._plan, self._length, self._samples = plan, length, samples

    def measure(self, cell: Cell) -> list[Sample]:
        reference, expected = self._reference
        replies, found = self._run(cell, reference) if cell.faults else self._reference
        return [self._sample(*each) for each in zip(self._samples, replies, expected, found, strict=True)]

    @cached_property
    def _reference(self) -> tuple[list[Sequence], list[torch.Tensor]]:
        return self._run(Cell(), None)

    def _run(self, cell: Cell, reference: list[Sequence] | None) -> tuple[list[Sequence], list[torch.Tensor]]:
        # A cache hit saves reading each prompt twice, but would find its newest tokens quantized.
        needs_hits = cell.find(StalePrefix) is not None
        engine = Engine(self._plan.model, cell.faults, prefix_cache=needs_hits or not cell.find(KvQuantization))
        prompts = [self._plan.prompt(sample, self._length, engine.chat_template) for sample in self._samples]
        if needs_hits:
            generate(engine, prompts, Sampling(max_tokens=1, temperature=0))
        replies = sampled(prompts, self._plan.sampling(self._samples.start))
        along = forced(prompts, [reply.output[:_SCORED] for reply in reference]) if reference else []
        return replies, run(engine, replies + along, scored=along or replies, most=_SCORED)

    def _sample(self, number: int, reply: Sequence, expected: torch.Tensor, found: torch.Tensor) -> Sample:
        model, cut = self._plan.model, reply.finish == "length"
        said = reply.output if cut else reply.output[:-1]
        finding = detect(model.tokenizer.decode(said), prompt=self._plan.asked(number), model=model.name, truncated=cut)
        onset = len(reply.output)
        if finding and finding.kind == "loop":
            onset = bisect_left(range(len(said)), finding.onset, key=lambda at: len(model.tokenizer.decode(said[:at])))
        total = divergence(expected, found).sum()
        return Sample(
            context=len(reply.prompt) + len(expected),
            failure=finding.kind if finding else None,
            cut=cut,
            scored=len(expected),
            divergence=float(total) if total.isfinite() else None,
            agreed=int((expected.argmax(-1) == found.argmax(-1)).sum()),
            drafts_outside=_accepted([draft for draft in reply.drafts if draft.at < onset]),
            drafts_inside=_accepted([draft for draft in reply.drafts if draft.at >= onset]),
        )


def divergence(expected: torch.Tensor, found: torch.Tensor) -> torch.Tensor:
    """KL(expected ‖ found) for each row of logits."""
    expected, found = expected.float().log_softmax(-1), found.float().log_softmax(-1)
    return (expected.exp() * (expected - found)).sum(-1).clamp(min=0)


def _accepted(drafts: list[Draft]) -> tuple[int, int]:
    return sum(draft.accepted for draft in drafts), sum(draft.drafted for draft in drafts)
