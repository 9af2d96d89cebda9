"""vLLM, and the lab. A request for prompt logprobs reads nothing from the prefix cache."""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import COMPLETIONS
from rerail.tools.audit.endpoints.endpoint import PLAIN_SAMPLING, REPLY_TOKENS, PrefillEndpoint, Tokenized, top_of
from rerail.tools.audit.reply import TOP, Generation, Key, Token, Top

T = TypeVar("T")
TokenId = Annotated[str, Meta(pattern=r"^token_id:\d+$")]


class _Logprobs(Struct):
    top_logprobs: list[dict[TokenId, float | None]]


class _Generated(Struct):
    token_ids: list[int]
    logprobs: _Logprobs


class _Entry(Struct):
    logprob: float | None


class _Scored(Struct):
    prompt_logprobs: list[dict[int, _Entry] | None]


class _Details(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens_details: _Details | None = None


class _Completion(Struct, Generic[T]):
    choices: tuple[T]
    usage: _Usage


class _Text(Struct):
    prompt: str


class Vllm(PrefillEndpoint):
    way_out = (
        f"Start vLLM with --max-logprobs of {TOP} or more and the default --logprobs-mode, and give its own URL, "
        "not a gateway's."
    )

    async def render(self, chat: Json) -> list[int]:
        return (await self._post("/tokenize", {"model": self.server.model} | chat, Tokenized)).tokens

    async def tokenize(self, text: str) -> list[int]:
        return await self.render({"prompt": text, "add_special_tokens": False})

    async def texts(self, tokens: list[Token]) -> list[str]:
        """Its logprobs name a token by its id or by its text, but not by both."""
        texts, before = [], ""
        for count in range(1, len(tokens) + 1):
            body = {"model": self.server.model, "tokens": [token.key for token in tokens[:count]]}
            text = (await self._post("/detokenize", body, _Text)).prompt.rstrip("\ufffd")
            texts.append(text[len(before) :])
            before = text
        return texts

    async def _generate(self, prompt: list[int], seed: int) -> Generation:
        body = {"model": self.server.model, "prompt": prompt, "max_tokens": REPLY_TOKENS, "seed": seed}
        body |= PLAIN_SAMPLING | {"logprobs": TOP, "return_token_ids": True, "return_tokens_as_token_ids": True}
        completion = await self._post(COMPLETIONS, body, _Completion[_Generated])
        (choice,), details = completion.choices, completion.usage.prompt_tokens_details
        tokens = [
            Token(id, _likeliest(id, {int(name.partition(":")[2]): logprob for name, logprob in listed.items()}))
            for id, listed in zip(choice.token_ids, choice.logprobs.top_logprobs, strict=False)
        ]
        return Generation(prompt, len(prompt), tokens, details.cached_tokens if details else None)

    async def _score(self, prompt: list[int], reply: list[int]) -> list[Top]:
        body = {"model": self.server.model, "prompt": prompt + reply, "max_tokens": 1, "prompt_logprobs": TOP}
        (choice,) = (await self._post(COMPLETIONS, body, _Completion[_Scored])).choices
        rows = zip(reply, choice.prompt_logprobs[len(prompt) :], strict=False)
        return [_likeliest(token, {id: entry.logprob for id, entry in (row or {}).items()}) for token, row in rows]


def _likeliest(token: int, listed: dict[Key, float | None]) -> Top:
    """Leaves out the token that stands at this position, if it is listed only for that reason."""
    return top_of((id, logprob) for id, logprob in listed.items() if id != token or len(listed) <= TOP)
