"""llama.cpp. It has no prompt logprobs, so each position is scored as the first token of a request."""

from msgspec import Struct

from rerail.guard.wire.events import Json
from rerail.tools.audit.endpoints.endpoint import REPLY_TOKENS, PrefillEndpoint, Tokenized, top_of
from rerail.tools.audit.reply import TOP, Generation, Token, Top

_PLAIN_SAMPLING = {"samplers": ["temperature"], "temperature": 1, "dynatemp_range": 0, "mirostat": 0}


class _Entry(Struct):
    id: int
    token: str
    logprob: float | None
    top_logprobs: list["_Entry"] = []

    @property
    def top(self) -> Top:
        return top_of((entry.id, entry.logprob) for entry in self.top_logprobs)


class _Timings(Struct):
    cache_n: int | None = None


class _Completion(Struct):
    tokens: list[int]
    id_slot: int
    timings: _Timings
    completion_probabilities: list[_Entry] = []


class _Prompt(Struct):
    prompt: str


class LlamaCpp(PrefillEndpoint):
    way_out = "Give llama-server's own URL, not a gateway's, and start it without --backend-sampling."

    async def render(self, chat: Json) -> list[int]:
        rendered = await self._post("/apply-template", {"model": self.server.model} | chat, _Prompt)
        return await self.tokenize(rendered.prompt, add_special=True)

    async def tokenize(self, text: str, add_special: bool = False) -> list[int]:
        body = {"model": self.server.model, "content": text, "add_special": add_special}
        return (await self._post("/tokenize", body, Tokenized)).tokens

    async def _generate(self, prompt: list[int], seed: int) -> Generation:
        completion = await self._complete(prompt, REPLY_TOKENS, seed=seed, cache_prompt=True)
        # A token that ends in the middle of a character has no entry.
        entries, tokens = completion.completion_probabilities[::-1], []
        for id in completion.tokens:
            entry = entries.pop() if entries and entries[-1].id == id else _Entry(id, "", None)
            tokens.append(Token(id, entry.top, entry.token))
        return Generation(prompt, len(prompt), tokens, completion.timings.cache_n)

    async def _score(self, prompt: list[int], reply: list[int]) -> list[Top]:
        """Goes from the last position to the first, so that one fresh prefill in one slot serves them all."""
        scores: list[Top] = []
        cache: Json = {"cache_prompt": False}
        for length in reversed(range(len(reply))):
            completion = await self._complete(prompt + reply[:length], 1, temperature=0, **cache)
            cache = {"cache_prompt": True, "id_slot": completion.id_slot}
            scores.append(next((entry.top for entry in completion.completion_probabilities), {}))
        return scores[::-1]

    async def _complete(self, prompt: list[int], new_tokens: int, **fields: object) -> _Completion:
        body = {"model": self.server.model, "prompt": prompt, "n_predict": new_tokens, "n_probs": TOP}
        return await self._post("/completion", body | _PLAIN_SAMPLING | {"return_tokens": True} | fields, _Completion)
