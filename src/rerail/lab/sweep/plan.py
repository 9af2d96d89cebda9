"""What every cell of a sweep is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.lab.engine.sampling import Sampling
from rerail.lab.errors import LabError
from rerail.lab.model import Model, tokens_of
from rerail.tools.trials.conversation import agent_conversation

_SHORTEST = 32  # tokens of context


@dataclass(frozen=True)
class Plan:
    model: Model
    requests: Sequence[Json]  # taken in turn, and again if there are more samples
    lengths: Sequence[int]  # of the context; 0 leaves each prompt as long as it is
    samples: int
    max_tokens: int
    temperature: float

    def __post_init__(self) -> None:
        if self._room < _SHORTEST:
            raise LabError(f"The model's context is {self.model.context:,} tokens. Lower --max-tokens.")
        if wrong := [length for length in self.lengths if length and not _SHORTEST <= length <= self._room]:
            raise LabError(
                f"With replies of {self.max_tokens:,} tokens, this model takes lengths from {_SHORTEST} to "
                f"{self._room:,}, and not {wrong[0]:,}. Change --lengths."
            )

    def sampling(self, first_sample: int) -> Sampling:
        return Sampling(max_tokens=self.max_tokens, temperature=self.temperature, seed=first_sample)

    def prompt(self, sample: int, length: int, template: str | None = None) -> list[int]:
        """A sample's prompt at this length: a short one follows a made-up session, and a long one loses its middle."""
        request = self._request(sample)
        tokens, filler = tokens_of(self.model, request, template), length
        system = list(takewhile(lambda message: message["role"] == "system", request["messages"]))
        while len(tokens) < length:
            messages = [*system, *agent_conversation(filler, sample)[1:], *request["messages"][len(system) :]]
            before, tokens = tokens, tokens_of(self.model, request | {"messages": messages}, template)
            if len(tokens) <= len(before) and filler > self.model.context:
                raise LabError("The chat template drops earlier turns, so a prompt cannot grow. Leave out --lengths.")
            filler *= 2
        kept = min(length or self._room, len(tokens))
        return tokens[: kept // 4] + tokens[kept // 4 - kept :]

    def asked(self, sample: int) -> str:
        """The prompt's text, for the detectors, which excuse what a prompt asks for."""
        messages = self._request(sample)["messages"]
        return "\n".join(text_of(message.get("content")) for message in messages if message["role"] != "assistant")

    def _request(self, sample: int) -> Json:
        return self.requests[sample % len(self.requests)]

    @property
    def _room(self) -> int:
        return self.model.context - self.max_tokens
