"""The cautious engine, which assumes nothing beyond the OpenAI API. The others say what more they can do."""

from dataclasses import dataclass, replace
from typing import ClassVar

from rerail.guard.engines.client import Client
from rerail.guard.healing import Prefix, Retry
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, COMPLETIONS, ClientRequest, Request, given, text_of

_NEVER_STREAMED = ("best_of", "use_beam_search", "background", "kv_transfer_params", "audio")
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "n_predict")
_COMPLETIONS_ONLY = ("prompt", "echo", "suffix", "best_of", "logprobs", "add_special_tokens")


@dataclass(frozen=True)
class Outgoing:
    """A request as it goes to an engine."""

    path: str
    body: Json
    unasked: frozenset[str] = frozenset()  # figures in the reply that the client must not see

    def plus(self, **fields: object) -> "Outgoing":
        return replace(self, body=self.body | fields)

    @property
    def openai(self) -> bool:
        return self.path in (CHAT, COMPLETIONS)


class Engine:
    name: ClassVar[str] = "generic"
    abilities: ClassVar[str] = "retries only while nothing has been sent"
    penalties: ClassVar[tuple[Json, ...]] = ({"frequency_penalty": 0.5}, {"frequency_penalty": 1.0})
    version_at: ClassVar[tuple[str, str] | None] = None  # a path, and a field of its answer
    seeds: ClassVar[bool] = True
    salts: ClassVar[bool] = False  # takes `cache_salt`

    def streams(self, ask: ClientRequest) -> bool:
        """Whether a whole reply can be had as a stream, unchanged."""
        return not any(ask.original.body.get(field) for field in _NEVER_STREAMED)

    def streaming(self, request: Request) -> Outgoing:
        """The request as a stream that reports as many figures as the engine can, as early as it can."""
        outgoing = Outgoing(*request)
        if request.body.get("stream"):
            return outgoing
        return outgoing.plus(stream=True, **({"stream_options": {"include_usage": True}} if outgoing.openai else {}))

    async def spell(self, client: Client, ask: ClientRequest, retry: Retry, salt: str) -> Request | None:
        """A retry in the engine's own words, or None if it cannot make it."""
        path, body = ask.as_chat
        if retry.templated:
            if not await self.has_chat_template(client):
                return None
            path, body = CHAT, {key: value for key, value in body.items() if key not in _COMPLETIONS_ONLY}
            body["messages"] = [{"role": "user", "content": ask.prompt}]
        changes = self.changes(body, retry, salt)
        if changes is None:
            return None
        body = {key: value for key, value in body.items() if not key.startswith("stream")} | changes
        if retry.max_tokens:
            body |= dict.fromkeys([key for key in _TOKEN_LIMITS if key in body], retry.max_tokens)
        if retry.require_call:
            body["tool_choice"] = "required"
        if not retry.keep:
            return Request(path, body)
        if path == COMPLETIONS:
            return Request(path, body | {"prompt": ask.prompt + retry.keep.content}) if ask.prompt else None
        continued = await self.continued(client, body, retry.keep)
        return Request(path, continued) if continued else None

    def changes(self, asked: Json, retry: Retry, salt: str) -> Json | None:
        """The fields for a retry's seed, penalty and cache. A penalty that the client set is left alone."""
        penalty = self.penalty(asked, retry.penalty) if retry.penalty else {}
        bypass = self.bypass(salt) if retry.bypass_cache else {}
        if (retry.penalty and not penalty) or (retry.bypass_cache and not bypass):
            return None
        return given(seed=retry.seed if self.seeds else None) | penalty | bypass

    def penalty(self, asked: Json, level: int) -> Json:
        wanted = self.penalties[level - 1] if self.penalties else {}
        free = {field: value for field, value in wanted.items() if asked.get(field) is None}
        if not wanted or any(field.endswith(("_penalty", "_multiplier")) for field in free):
            return free
        spare = next((field for field in ("frequency_penalty", "presence_penalty") if asked.get(field) is None), None)
        return {spare: 0.5 * level} if spare else {}

    def bypass(self, salt: str) -> Json:
        return {"cache_salt": salt} if self.salts else {}

    async def continued(self, client: Client, chat: Json, keep: Prefix) -> Json | None:
        """A chat request that goes on from the kept text, or None if the engine cannot."""
        return None

    async def has_chat_template(self, client: Client) -> bool:
        return True  # or else the engine refuses the request

    async def abort(self, client: Client, outgoing: Outgoing) -> None:
        """Runs before the connection is closed, which is enough for most engines."""


def with_prefill(chat: Json, content: str, **fields: str) -> Json:
    """Ends the messages in an assistant's. If the client ended them in one itself, that one grows."""
    messages = list(chat["messages"])
    begun = messages.pop() if messages[-1]["role"] == "assistant" else {}
    prefill = begun | {"role": "assistant", "content": text_of(begun.get("content")) + content}
    prefill |= {name: (begun.get(name) or "") + text for name, text in fields.items() if text}
    return chat | {"messages": [*messages, prefill]}


class RunningUsage(Engine):
    """vLLM and SGLang, which can put usage on every chunk and keep a cache apart by its salt."""

    salts = True
    penalties = ({"repetition_penalty": 1.2}, {"repetition_penalty": 1.35})

    def streaming(self, request: Request) -> Outgoing:
        outgoing = super().streaming(request)
        if not outgoing.openai:
            return outgoing
        asked = outgoing.body.get("stream_options") or {}
        unasked = {
            "final usage": not asked.get("include_usage"),
            "usage": not asked.get("continuous_usage_stats"),
        }
        outgoing = outgoing.plus(stream_options=asked | {"include_usage": True, "continuous_usage_stats": True})
        return replace(outgoing, unasked=frozenset(name for name, hidden in unasked.items() if hidden))
