"""The scheduler. Each step decodes every running sequence, and reads one chunk of one prompt."""

import random
from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

import torch

from rerail.lab.engine.fault import EngineState, Fault
from rerail.lab.engine.ledger import Ledger
from rerail.lab.engine.logprobs import logprobs_of
from rerail.lab.engine.pages import Pages, pages_for
from rerail.lab.engine.runner import Piece, Runner
from rerail.lab.engine.sequence import Draft, Finish, Sequence
from rerail.lab.errors import LabError
from rerail.lab.model import Model

_MOST_RUNNING = 64


class Token(NamedTuple):
    sequence: Sequence
    id: int
    logits: torch.Tensor  # before bias and penalties
    finish: Finish | None


class Engine:
    """Runs sequences through a model with some faults. Other faults need a new engine, but not a new model."""

    def __init__(
        self,
        model: Model,
        faults: Iterable[Fault] = (),
        *,
        context: int | None = None,
        chunk: int = 512,
        prefix_cache: bool = True,
        ledger: Ledger | None = None,
    ) -> None:
        self.model, self.faults = model, tuple(faults)
        self.context = min(context or model.context, model.context)
        self.runner = Runner(model, [fault.alter for fault in self.faults], self.context)
        self.pages = Pages(self.runner.pages, ledger)
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.counts: Counter[str] = Counter()  # named as vLLM's metrics are
        self._state = EngineState(self.runner, self.pages, self.running, random.Random(0))
        self._chunk, self._prefix_cache = chunk, prefix_cache
        self._stops = model.stops.difference(*(fault.ignored_stops(model) for fault in self.faults))
        self.chat_template = next(filter(None, (fault.chat_template() for fault in self.faults)), None)

    def add(self, sequence: Sequence) -> None:
        """Checks a sequence and queues it. May be called while another thread steps."""
        prompt, sampling = sequence.prompt, sequence.sampling
        if not prompt:
            raise LabError("The prompt cannot be empty.")
        if len(prompt) >= self.context:
            raise LabError(
                f"This model's maximum context length is {self.context} tokens. "
                f"However, your prompt contains {len(prompt)} input tokens. Shorten it."
            )
        self.model.check_tokens([*prompt, *sampling.logit_bias, *sampling.stop_token_ids])
        sequence.limit = min(len(prompt) + (sampling.max_tokens or self.context), self.context)
        sequence.stops = frozenset(sampling.stop_token_ids) | (frozenset() if sampling.ignore_eos else self._stops)
        sequence.shareable = self._prefix_cache
        self.waiting.append(sequence)

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    @torch.inference_mode()
    def step(self) -> list[Token]:
        self._retire()
        self._admit()
        if not (pieces := [self._next_piece(sequence) for sequence in self.running]):
            return []
        tokens = []
        for piece, logits in zip(pieces, self.runner.run(pieces), strict=True):
            tokens += self._advance(piece, self._score_prompt(piece.sequence, logits))
        for fault in self.faults:
            fault.after_step(self._state)
        for sequence in self.running:
            sequence.settled = min([sequence.computed, *(fault.settled(sequence) for fault in self.faults)])
            if sequence.shareable:
                self.pages.publish(sequence)
        self._retire()
        return tokens

    def _retire(self) -> None:
        for sequence in [sequence for sequence in self.running if sequence.finish or sequence.aborted]:
            self.running.remove(sequence)
            for page in reversed(sequence.pages):  # so that a prefix is evicted from its end
                self.pages.release(page, sequence)

    def _admit(self) -> None:
        while self.waiting and self.waiting[0].aborted:
            self.waiting.popleft()
        if not self.waiting or len(self.running) >= _MOST_RUNNING:
            return
        if pages_for(self.waiting[0].limit) > self.pages.free or not all(other.output for other in self.running):
            return
        sequence = self.waiting.popleft()
        self.pages.admit(sequence)
        for fault in self.faults:
            fault.admitted(self._state, sequence)
        self.running.append(sequence)
        length = len(sequence.prompt)
        self.counts.update(prompt_tokens=length, prefix_cache_queries=length, prefix_cache_hits=sequence.cached)

    def _next_piece(self, sequence: Sequence) -> Piece:
        if not sequence.output:
            end = sequence.computed + self._chunk
            chunk = sequence.prompt[sequence.computed : end]
            wanted = int(end >= len(sequence.prompt)) if sequence.prompt_top is None else len(chunk)
            return Piece(sequence, chunk, wanted)
        draft = [] if sequence.forced else [token for fault in self.faults for token in fault.draft(sequence)]
        return Piece(sequence, [sequence.output[-1], *draft], 1 + len(draft))

    def _score_prompt(self, sequence: Sequence, logits: torch.Tensor) -> torch.Tensor:
        """Notes the logprobs of the prompt's tokens, if they are wanted, and returns the rows that come after them."""
        if sequence.prompt_top is None or sequence.output:
            return logits
        following = sequence.prompt[sequence.computed + 1 :][: len(logits)]
        for token, row in zip(following, logits, strict=False):
            sequence.prompt_logprobs.append(logprobs_of(token, row, sequence.prompt_top))
        return logits[len(following) :]

    def _advance(self, piece: Piece, logits: torch.Tensor) -> list[Token]:
        """Takes a token from each row of logits, for as long as it is the draft's next."""
        sequence, tokens = piece.sequence, []
        draft = piece.tokens[1:] if sequence.output else []
        at, accepted = len(sequence.output), 0
        for row in logits:
            drafted = draft[accepted] if accepted < len(draft) else None
            token = sequence.choose(row)
            if drafted is not None and any(fault.accepts_anyway(drafted, row) for fault in self.faults):
                token = drafted
            sequence.append(token)
            tokens.append(Token(sequence, token, row, sequence.finish))
            accepted += token == drafted
            if token != drafted or sequence.finish:
                break
        # The slots of rejected drafts are written over by the next step.
        sequence.computed += len(tokens) if at else len(piece.tokens)
        self.counts.update(generation_tokens=len(tokens))
        if draft:
            sequence.drafts.append(Draft(at, len(draft), accepted))
            self.counts.update(
                spec_decode_num_drafts=1,
                spec_decode_num_draft_tokens=len(draft),
                spec_decode_num_accepted_tokens=accepted,
            )
        return tokens
