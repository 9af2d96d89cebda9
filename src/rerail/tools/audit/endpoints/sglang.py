"""SGLang. Its output logprobs come after temperature and penalties, which an audit leaves neutral."""

from msgspec import Struct

from rerail.guard.engines.salts import new_salt
from rerail.guard.wire.events import Json
from rerail.tools.audit.endpoints.endpoint import PLAIN_SAMPLING, REPLY_TOKENS, PrefillEndpoint, Tokenized, top_of
from rerail.tools.audit.reply import TOP, Generation, Token, Top

_Entry = tuple[float | None, int, str | None]  # a logprob, the token's id and its text


class _Meta(Struct):
    output_token_logprobs: list[_Entry]
    output_top_logprobs: list[list[_Entry] | None]
    input_top_logprobs: list[list[_Entry] | None] = []
    cached_tokens: int | None = None


class _Output(Struct):
    meta_info: _Meta


class Sglang(PrefillEndpoint):
    way_out = "Give SGLang's own URL, not a router's, and use a release whose /v1/tokenize takes messages."

    async def render(self, chat: Json) -> list[int]:
        return (await self._post("/v1/tokenize", {"model": self.server.model} | chat, Tokenized)).tokens

    async def tokenize(self, text: str) -> list[int]:
        return await self.render({"prompt": text, "add_special_tokens": False})

    async def _generate(self, prompt: list[int], seed: int) -> Generation:
        meta = await self._run(prompt, REPLY_TOKENS, return_text_in_logprobs=True)
        listed = zip(meta.output_token_logprobs, meta.output_top_logprobs, strict=False)
        tokens = [Token(id, _top(entries), text or "") for (_, id, text), entries in listed]
        return Generation(prompt, len(prompt), tokens, meta.cached_tokens)

    async def _score(self, prompt: list[int], reply: list[int]) -> list[Top]:
        # Logits for the whole prompt take much memory, so a salt keeps the cache out, and only the reply is scored.
        meta = await self._run(prompt + reply, 1, logprob_start_len=len(prompt) - 1, cache_salt=new_salt())
        if meta.cached_tokens:  # it ignored the salt
            meta = await self._run(prompt + reply, 1, logprob_start_len=0)
        return [_top(entries) for entries in meta.input_top_logprobs[-len(reply) :]]

    async def _run(self, tokens: list[int], new_tokens: int, **fields: object) -> _Meta:
        body: Json = {"input_ids": tokens, "sampling_params": PLAIN_SAMPLING | {"max_new_tokens": new_tokens}}
        body |= {"return_logprob": True, "top_logprobs_num": TOP, **fields}
        return (await self._post("/generate", body, _Output)).meta_info


def _top(entries: list[_Entry] | None) -> Top:
    return top_of((id, logprob) for logprob, id, _ in entries or ())
