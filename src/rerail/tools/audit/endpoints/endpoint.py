"""What an audit needs of a server."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, TypeVar

import msgspec

from rerail.guard.masking import keys_in, masked
from rerail.guard.wire.events import Json
from rerail.tools.audit.reply import Generation, Key, Token, Top
from rerail.tools.audit.workload import Sample
from rerail.tools.trials.server import SILENCE_SECONDS, Server, complaint

REPLY_TOKENS = 64
# The model's own distribution, whatever the server's defaults are, in vLLM's and SGLang's words.
PLAIN_SAMPLING = {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0}
PLAIN_SAMPLING |= {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_MOST_MASS = 1.01
_LONGEST_COMPLAINT = 300

T = TypeVar("T")


class Tokenized(msgspec.Struct):
    """The answer of each engine's route to its tokenizer."""

    tokens: list[int]


class NoScores(Exception):
    """A request gave no usable logprobs. The message is a sentence that says why."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said  # the server's own words, which may quote the prompt


class Endpoint(ABC):
    way_out: ClassVar[str]  # what to do if the server gives no logprobs
    samples_plainly: ClassVar[bool] = True  # a request can switch off all that changes the distribution

    def __init__(self, server: Server) -> None:
        self.server = server

    @abstractmethod
    async def generate(self, sample: Sample) -> Generation: ...

    @abstractmethod
    async def score(self, sample: Sample, generation: Generation) -> list[Top]:
        """Gives the logprobs before each token of a reply of its own."""

    async def score_as_reference(self, sample: Sample, generation: Generation) -> list[Top]:
        """Gives the logprobs before each token of another server's reply, after its own rendering of the prompt."""
        return await self.score(sample, generation)

    async def texts(self, tokens: list[Token]) -> list[str]:
        return [token.text for token in tokens]

    async def _post(self, path: str, body: Json, kind: type[T]) -> T:
        client = self.server.client
        answer = await client.ask(path, body, SILENCE_SECONDS)
        if not answer.status:
            raise NoScores(f"{client.url} did not answer {path}.")
        if answer.status != 200:
            said = masked(complaint(answer.text), keys_in(client.headers.items()))[:_LONGEST_COMPLAINT]
            raise NoScores(f"{client.url} answered {path} with status {answer.status}.", said)
        try:
            return msgspec.json.decode(answer.text, type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise NoScores(f"The answer of {client.url} to {path} lacks logprobs or token ids ({error}).") from None


class PrefillEndpoint(Endpoint):
    """A server that takes token ids, and can score them by a prefill that reads nothing from its cache."""

    async def generate(self, sample: Sample) -> Generation:
        return await self._generate(await self.render(sample.body), sample.seed)

    async def score(self, sample: Sample, generation: Generation) -> list[Top]:
        return await self._score(generation.prompt, [int(token.key) for token in generation.tokens])

    async def score_as_reference(self, sample: Sample, generation: Generation) -> list[Top]:
        return await self.score(sample, generation._replace(prompt=await self.render(sample.body)))

    @abstractmethod
    async def render(self, chat: Json) -> list[int]:
        """Applies the server's chat template."""

    @abstractmethod
    async def tokenize(self, text: str) -> list[int]:
        """Adds no special token."""

    @abstractmethod
    async def _generate(self, prompt: list[int], seed: int) -> Generation: ...

    @abstractmethod
    async def _score(self, prompt: list[int], reply: list[int]) -> list[Top]: ...


def top_of(logprobs: Iterable[tuple[Key, float | None]]) -> Top:
    """Reads the likeliest tokens of one position. JSON has null for a logprob that is not a number."""
    top = {key: math.nan if logprob is None else logprob for key, logprob in logprobs}
    if sum(math.exp(min(logprob, 1)) for logprob in top.values()) > _MOST_MASS:
        raise NoScores("The server's logprobs add up to more than 1, as logits would.")
    return top
