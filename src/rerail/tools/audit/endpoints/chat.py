"""Servers that take no token ids. They score a reply by generating it again with the same seed."""

from msgspec import Struct

from rerail.guard.wire.events import Json
from rerail.guard.wire.ollama import API_CHAT
from rerail.guard.wire.ollama.request import native_message
from rerail.guard.wire.request import CHAT
from rerail.tools.audit.endpoints.endpoint import REPLY_TOKENS, Endpoint, top_of
from rerail.tools.audit.reply import TOP, Generation, Token, Top
from rerail.tools.audit.workload import Sample

_PLAIN_OPTIONS = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1}
_PLAIN_OPTIONS |= {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


class _Entry(Struct):
    token: str
    logprob: float | None
    top_logprobs: list["_Entry"] = []

    def as_token(self) -> Token:
        return Token(self.token, top_of((entry.token, entry.logprob) for entry in self.top_logprobs), self.token)


class _Logprobs(Struct):
    content: list[_Entry]


class _Choice(Struct):
    logprobs: _Logprobs


class _Usage(Struct):
    prompt_tokens: int


class _Completion(Struct):
    choices: tuple[_Choice]
    usage: _Usage


class _OllamaReply(Struct):
    logprobs: list[_Entry]
    prompt_eval_count: int


class Chat(Endpoint):
    way_out = "Give the URL of the engine itself, or serve the model with vLLM, SGLang or llama.cpp."
    samples_plainly = False

    async def generate(self, sample: Sample) -> Generation:
        body = {"model": self.server.model, "max_tokens": REPLY_TOKENS, "seed": sample.seed, "temperature": 1}
        completion = await self._post(CHAT, sample.body | body | {"logprobs": True, "top_logprobs": TOP}, _Completion)
        tokens = [entry.as_token() for entry in completion.choices[0].logprobs.content]
        return Generation([], completion.usage.prompt_tokens, tokens)

    async def score(self, sample: Sample, generation: Generation) -> list[Top]:
        """The two replies have the same context up to the first token in which they differ."""
        scores = []
        for first, second in zip(generation.tokens, (await self.generate(sample)).tokens, strict=False):
            scores.append(second.top)
            if first.key != second.key:
                break
        return scores


class Ollama(Chat):
    """Only its own API overrides a Modelfile's sampling."""

    way_out = "Use Ollama 0.12.11 or later, which gives logprobs."
    samples_plainly = True

    async def generate(self, sample: Sample) -> Generation:
        body: Json = {"model": self.server.model, "messages": [*map(native_message, sample.body["messages"])]}
        body |= {"options": _PLAIN_OPTIONS | {"num_predict": REPLY_TOKENS, "seed": sample.seed}}
        body |= {"stream": False, "logprobs": True, "top_logprobs": TOP}
        reply = await self._post(API_CHAT, sample.body | body, _OllamaReply)
        return Generation([], reply.prompt_eval_count, [entry.as_token() for entry in reply.logprobs])
