"""The generic engine, which assumes nothing beyond the OpenAI API. The others say what more they can do."""

import re
from dataclasses import dataclass, replace
from typing import ClassVar

from rerail.guard.engines.server import Server
from rerail.guard.healing.retries import Prefix, Retry
from rerail.guard.protocol import Probe, Probing
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, COMPLETIONS, ClientRequest, Dialect, Request, given, text_of

_NEVER_STREAMED = ("best_of", "use_beam_search", "background", "kv_transfer_params", "audio")
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "n_predict")
_COMPLETIONS_ONLY = ("prompt", "echo", "suffix", "best_of", "logprobs", "add_special_tokens")
_TEMPLATE_SWITCHES = ("model", "chat_template_kwargs", "reasoning_effort", "thinking", "reasoning")
_RAW_PROMPT_TOKENS = 2048  # SGLang's default in Ollama's API


@dataclass(frozen=True)
class Outgoing:
    """A request as it goes to an engine."""

    path: str
    body: Json
    hidden: str = ""  # a field of each chunk that the guard asked for, and the client must not see

    def plus(self, **fields: object) -> "Outgoing":
        return replace(self, body=self.body | fields)

    @property
    def openai(self) -> bool:
        return self.path in (CHAT, COMPLETIONS)


class Engine:
    """What is known of one server. `checkpoints` maps the id of each model that it lists to the model's checkpoint.

    A method that returns `Probing` is a generator, even where it asks nothing: `yield from ()` makes it one.
    """

    name: ClassVar[str] = "generic"
    abilities: ClassVar[str] = "is asked for the rest in a new turn, and takes a frequency penalty"
    penalties: tuple[Json, ...] = ({"frequency_penalty": 0.5}, {"frequency_penalty": 1.0})
    version_at: ClassVar[tuple[str, str] | None] = None  # a path, and a field of its answer
    seeds: ClassVar[bool] = True
    salts: ClassVar[bool] = False  # takes `cache_salt`
    reasoning_budget: ClassVar[str] = ""  # its field for the most tokens of reasoning
    draft_metrics: ClassVar[bool] = False  # tells of draft acceptance in `/metrics`

    def __init__(self, checkpoints: dict[str, str] | None = None) -> None:
        self.checkpoints = checkpoints or {}
        self.version = ""

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(self.checkpoints)

    def checkpoint(self, model: str = "") -> str:
        """Returns a model's checkpoint. A server with only one checkpoint serves it under any name."""
        served = set(self.checkpoints.values())
        return self.checkpoints.get(model) or (served.pop() if len(served) == 1 else "")

    def family(self, model: object) -> str:
        """Returns the names in which a model's family can be looked for, in lower case."""
        return (self.checkpoint(str(model)) or str(model)).lower()

    def is_older_than(self, *release: int) -> bool:
        numbers = tuple(int(number) for number in re.findall(r"\d+", self.version)[:3])
        return any(numbers) and numbers < release  # a build from source may call itself 0.0.0

    def describe(self, server: Server) -> Probing[None]:
        """Asks the server for what its list of models does not say."""
        if self.version_at:
            path, field = self.version_at
            answer = yield server.probe(path)
            self.version = str(answer.json.get(field, ""))[:40]

    # First attempts

    def interpret(self, request: ClientRequest) -> ClientRequest:
        """Returns a request that states what the engine makes of this one, so that a retry gets the same prompt."""
        return request

    def can_stream(self, request: ClientRequest) -> bool:
        """Whether a request for a whole reply gets the same reply as a stream."""
        return not any(map(request.sent.body.get, _NEVER_STREAMED))

    def builds_whole_from_stream(self, request: ClientRequest) -> bool:
        """Whether a whole reply has nothing that its stream lacks, so that the guard can always watch the stream."""
        return False

    def takes_salt(self, path: str) -> bool:
        return self.salts and path.startswith("/v1/")

    def watched(self, outgoing: Outgoing) -> Outgoing:
        """Adds to a stream's request what the guard needs, as far as that leaves the client's reply as it is."""
        return outgoing

    def streamed(self, request: Request) -> Outgoing:
        """Makes a request a stream that reports as many figures as the engine can, as early as it can."""
        outgoing = Outgoing(*request).plus(stream=True)
        return self.watched(outgoing.plus(stream_options={"include_usage": True}) if outgoing.openai else outgoing)

    def abort_notice(self, server: Server, outgoing: Outgoing) -> Probe | None:
        """Returns what to send before the connection is closed. For most engines, closing it is enough."""
        return None

    def count_prompt(self, server: Server, request: ClientRequest) -> Probing[int | None]:
        """Counts a prompt's tokens, for a reply that was cut before the engine told them."""
        yield from ()
        return None

    # Retries

    def dialect(self, model: str) -> Dialect:
        return Dialect()

    def build_retry(self, server: Server, request: ClientRequest, retry: Retry, salt: str) -> Probing[Request | None]:
        """Turns a retry into a request, or returns None if the engine does not support it."""
        path, body = request.translate(self.dialect(request.model)).request
        if retry.templated:
            if not (yield from self.has_chat_template(server)):
                return None
            path, body = CHAT, {key: value for key, value in body.items() if key not in _COMPLETIONS_ONLY}
            body["messages"] = [{"role": "user", "content": request.prompt}]
        if path == COMPLETIONS and request.path != COMPLETIONS:  # there, a request without a limit gets 16 tokens
            body = {"max_tokens": _RAW_PROMPT_TOKENS} | body
        if retry.follow_up:
            body = body | {"messages": [*body["messages"], *retry.follow_up]}
        changes = self.changes(body, retry, salt)
        if changes is None:
            return None
        body = {key: value for key, value in body.items() if not key.startswith("stream")} | changes
        if retry.max_tokens:
            body |= dict.fromkeys([key for key in _TOKEN_LIMITS if key in body], retry.max_tokens)
        if not retry.keep:
            return Request(path, body)
        if path == COMPLETIONS:
            return Request(path, body | {"prompt": request.prompt + retry.keep.content}) if request.prompt else None
        continued = yield from self.continued(server, body, retry.keep)
        return Request(path, continued) if continued else None

    def changes(self, asked: Json, retry: Retry, salt: str) -> Json | None:
        """Returns the fields for a retry's seed, penalty and cache. A penalty that the client set is left alone."""
        penalty = self.penalty(asked, retry.penalty, retry.penalty_reach) if retry.penalty else {}
        bypass = self.bypass(salt) if retry.bypass_cache else {}
        if (retry.penalty and not penalty) or (retry.bypass_cache and not bypass):
            return None
        if retry.reasoning_budget and not self.reasoning_budget:
            return None
        budget = {self.reasoning_budget: retry.reasoning_budget} if retry.reasoning_budget else {}
        return given(seed=retry.seed if self.seeds else None) | penalty | bypass | budget

    def penalty_fields(self, level: int, reach: int | None) -> Json:
        """Returns a level of `penalties`, whose windows look back over at most `reach` tokens."""
        fields = self.penalties[level - 1] if self.penalties else {}
        return fields | {name: min(size, reach) for name, size in fields.items() if reach and name.endswith("last_n")}

    def penalty(self, asked: Json, level: int, reach: int | None = None) -> Json:
        wanted = self.penalty_fields(level, reach)
        free = {field: value for field, value in wanted.items() if asked.get(field) is None}
        if not wanted or any(field.endswith(("_penalty", "_multiplier")) for field in free):
            return free
        spare = next((field for field in ("frequency_penalty", "presence_penalty") if asked.get(field) is None), None)
        return {spare: 0.5 * level} if spare else {}

    def bypass(self, salt: str) -> Json:
        return {"cache_salt": salt} if self.salts else {}

    def continued(self, server: Server, chat: Json, keep: Prefix) -> Probing[Json | None]:
        """Returns a chat request that goes on from the kept text, or None if the engine cannot do that."""
        yield from ()
        return None

    def has_chat_template(self, server: Server) -> Probing[bool]:
        yield from ()
        return True  # or else the engine refuses the request


class RunningUsage(Engine):
    """vLLM and SGLang, which can put usage on every chunk and keep a cache apart by its salt."""

    salts = draft_metrics = True
    penalties: tuple[Json, ...] = ({"repetition_penalty": 1.2}, {"repetition_penalty": 1.35})

    def streamed(self, request: Request) -> Outgoing:
        outgoing = super().streamed(request)
        options = {"include_usage": True, "continuous_usage_stats": True}
        return replace(outgoing.plus(stream_options=options), hidden="") if outgoing.openai else outgoing


def with_prefill(chat: Json, content: str, **fields: str) -> Json:
    """Ends the messages in an assistant's. If the client ended them in one itself, that one grows."""
    messages = list(chat["messages"])
    begun = messages.pop() if messages and messages[-1]["role"] == "assistant" else {}
    prefill = begun | {"role": "assistant", "content": text_of(begun.get("content")) + content}
    prefill |= {name: text_of(begun.get(name)) + text for name, text in fields.items() if text}
    return chat | {"messages": [*messages, prefill]}


def short_chat(chat: Json) -> Json:
    """Makes a chat of one word with the same template switches, to see cheaply how a template renders."""
    switches = {key: chat[key] for key in _TEMPLATE_SWITCHES if key in chat}
    return switches | {"messages": [{"role": "user", "content": "Hi"}]}


def prompt_ending(server: Server, chat: Json, tokenize: str, detokenize: str) -> Probing[str | None]:
    """Renders the end of a chat's prompt through the server's tokenizer. Returns None if the server cannot."""
    tokenized = yield server.probe(tokenize, chat)
    if not isinstance(tokens := tokenized.json.get("tokens"), list):
        return None
    ending = given(model=chat.get("model"), tokens=tokens[-32:], skip_special_tokens=False)
    answer = (yield server.probe(detokenize, ending)).json
    text = answer.get("text", answer.get("prompt"))
    return text if isinstance(text, str) else None
