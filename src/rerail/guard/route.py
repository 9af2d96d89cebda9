"""The way of one request to its upstream: the options that apply to it, and the request for each attempt."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast, get_args

import msgspec

from rerail.guard.engines.detour import find_detour
from rerail.guard.engines.drafts import Acceptance
from rerail.guard.engines.engine import Engine, Outgoing
from rerail.guard.engines.ollama import Ollama
from rerail.guard.engines.salts import new_salt
from rerail.guard.engines.server import Server, api_path, server_of
from rerail.guard.engines.upstream import Upstream
from rerail.guard.guard import Guard
from rerail.guard.headers import MODE, Headers, bearer, header, without
from rerail.guard.healing import history
from rerail.guard.healing.policy import Mode, Policy
from rerail.guard.healing.retries import Prefix, Retry
from rerail.guard.masking import keys_in
from rerail.guard.options import ModelOptions
from rerail.guard.protocol import Probing, Send, Start
from rerail.guard.upstream_request import UpstreamRequest
from rerail.guard.wire import CODECS
from rerail.guard.wire.codec import Codec
from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Fail, Json
from rerail.guard.wire.ollama import OLLAMA_PATHS
from rerail.guard.wire.request import CHAT, ClientRequest, Request, decode_body, with_history

MAX_REQUEST = 128 * 2**20  # bytes
MAX_CHOICES = 1024
TOO_LARGE = Fail(f"The request is larger than {MAX_REQUEST >> 20} MB. Send less.", 413)
_SESSION_HEADERS = ("X-Claude-Code-Session-Id", "Session-Id")


@dataclass
class Route:
    guard: Guard
    codec: Codec
    request: ClientRequest
    policy: Policy
    server: Server
    upstream: Upstream
    received: bytes | None  # the client's body, unless the options have changed it

    def __post_init__(self) -> None:
        self.writer = self.codec.writer(self.request)
        self.acceptance = Acceptance(self.upstream.drafts)

    @property
    def engine(self) -> Engine:
        engine = self.upstream.engine
        return Ollama() if engine.name == "generic" and self.request.path in OLLAMA_PATHS else engine

    @property
    def model_is_sick(self) -> bool:
        """Whether the client had better ask another replica. In observe mode it is never told so."""
        return self.policy.mode != "observe" and self.guard.is_sick(self.request.model)

    @cached_property
    def conversation(self) -> str:
        """A hash of what all turns of this conversation share."""
        session = next(filter(None, (header(self.server.headers, name) for name in _SESSION_HEADERS)), None)
        shared = session or self.request.conversation, self.request.sent.body.get("cache_salt")
        return hashlib.sha256(ascii(shared).encode()).hexdigest()

    @cached_property
    def _next_salt(self) -> str:
        return new_salt()

    def first_request(self) -> UpstreamRequest:
        """Returns the first attempt. It is the client's own bytes, unless the guard has something to add."""
        request, engine, policy = self.request, self.engine, self.policy
        body = self.received or encode(request.sent.body)
        plain = UpstreamRequest(Send(self.server.url(request.path), self.server.headers, body), Outgoing(*request.sent))
        if policy.mode == "observe":
            return plain
        sent = self._salted(request.sent)
        if sent is not request.sent and not engine.takes_salt(sent.path) and request.translates:
            sent = self._salted(request.translate(engine.dialect(request.model)).request)
        wants_stream = policy.cut_early or policy.max_reasoning or engine.builds_whole_from_stream(request)
        if sent.path != request.path or (not request.stream and wants_stream and engine.can_stream(request)):
            outgoing = engine.streamed(sent)
        else:
            outgoing = engine.watched(Outgoing(*sent)) if request.stream else Outgoing(*sent)
        return plain if outgoing.body is request.sent.body else _request(self.server, engine, outgoing, plain)

    def retry_request(self, retry: Retry) -> Probing[UpstreamRequest | None]:
        """Returns the request for a retry, or None if the engine does not support it."""
        request, server, options = self.request, self.server, self.guard.options
        if retry.fallback and options.fallback:  # it is never sent the client's key
            server = Server.at(options.fallback, list(bearer(options.fallback_key).items()))
            engine = yield from self.guard.fallback.identify(server)
            if model := options.fallback_model or (engine.models[0] if len(engine.models) == 1 else None):
                request = self.codec.request(request.sent.body | {"model": model})
        else:
            yield from self.upstream.identify(server)
            engine = self.engine
        streams = request.stream or engine.can_stream(request)
        if not streams and request.prefilled and retry.keep:
            return None  # a whole reply repeats the client's prefill, which would then stand in the prompt twice
        built = yield from self._build(engine, server, request, retry)
        if built and retry.detour:
            said = retry.keep.open_text
            if (detour := (yield from find_detour(server, built, said))) is None:
                return None
            retry = replace(
                retry, keep=retry.keep.with_open_text(said + (detour.lstrip() if said[-1].isspace() else detour))
            )
            built = yield from self._build(engine, server, request, retry)
        if built is None:
            return None
        whole = _request(server, engine, Outgoing(*built).plus(stream=False))
        return replace(_request(server, engine, engine.streamed(built), whole) if streams else whole, retry=retry)

    def _build(self, engine: Engine, server: Server, request: ClientRequest, retry: Retry) -> Probing[Request | None]:
        # A prefill that ends in white space derails a model, and some templates trim it.
        prefill = Prefix() if retry.new_turn else retry.keep.with_open_text(retry.keep.open_text.rstrip())
        built = yield from engine.build_retry(server, request, replace(retry, keep=prefill), self._next_salt)
        return built if built is None or retry.fallback or retry.bypass_cache else self._salted(built)

    def accept(self, retry: Retry) -> None:
        """Keeps the salt of a retry that the engine has taken, for the later turns of the conversation."""
        if retry.bypass_cache and self.engine.salts:
            self.upstream.salts.keep(self.conversation, self._next_salt)

    def _salted(self, request: Request) -> Request:
        salt = self.upstream.salts.get(self.conversation) if self.upstream.salts else None
        return Request(request.path, request.body | {"cache_salt": salt}) if salt else request


def _request(
    server: Server, engine: Engine, outgoing: Outgoing, plain: UpstreamRequest | None = None
) -> UpstreamRequest:
    send = Send(server.url(outgoing.path), server.json_headers, encode(outgoing.body))
    return UpstreamRequest(send, outgoing, engine.abort_notice(server, outgoing), plain)


def unguarded_request(start: Start) -> UpstreamRequest:
    return UpstreamRequest(Send(start.url, _upstream_headers(start.headers), start.body), Outgoing(start.url, {}))


def codec_for(url: str) -> Codec:
    return CODECS[api_path(url) or CHAT]


def _upstream_headers(headers: Headers) -> Headers:
    """Returns a client's headers as they go upstream. The driver adds the length."""
    kept = without(headers, MODE, "Content-Length", "Transfer-Encoding", "Accept-Encoding")
    return [*kept, ("Accept-Encoding", "identity")]


def find_route(guard: Guard, start: Start, now: float) -> Probing[Route | Fail | str]:
    """Applies the options to a request. Returns its route, an error for the client, or why it goes unguarded."""
    mode = header(start.headers, MODE).strip().lower()
    if mode and mode not in get_args(Mode):
        return Fail(f"{MODE} must be one of {', '.join(get_args(Mode))}.", 400)
    if len(start.body) > MAX_REQUEST:
        return TOO_LARGE
    codec = codec_for(start.url)
    try:
        body = received = decode_body(start.body)
        table = guard.options.for_model(str(body.get("model") or ""))
        policy = replace(guard.options.policy(table, cast(Mode, mode) or None), false_alarms=guard.false_alarms)
        if policy.mode == "off":
            return "mode_off"
        request = codec.request(body)
        if request.wants_odd_text:
            policy = replace(policy, mode="observe")
        if policy.mode != "observe":
            body = _with_sampling(codec, body, table)
            body = _with_clean_history(body, policy) if guard.options.clean_history else body
            request = request if body is received else codec.request(body)
    except msgspec.DecodeError:
        return "malformed_request"  # the engine has the last word on what a request may look like
    if not 0 < request.choices <= MAX_CHOICES:
        return "too_many_choices"

    # With X-Conversation-Id, llama.cpp goes on generating after a disconnect.
    server = server_of(start.url, without(_upstream_headers(start.headers), "X-Conversation-Id"))
    upstream = guard.upstream(server.root)
    engine = (yield from upstream.identify(server)) if now >= upstream.identify_after else upstream.engine
    policy = replace(policy, checkpoint=engine.checkpoint(request.model), keys=keys_in(start.headers))
    unchanged = start.body if body is received else None
    return Route(guard, codec, engine.interpret(request), policy, server, upstream, unchanged)


def _with_sampling(codec: Codec, body: Json, table: ModelOptions) -> Json:
    if not table.defaults and not table.overrides:
        return body
    asked = (body.get("options") or {}) if codec.path in OLLAMA_PATHS else body
    unset = {name: value for name, value in table.defaults.items() if asked.get(name) is None}
    sampling = asked | unset | table.overrides
    return body | {"options": sampling} if codec.path in OLLAMA_PATHS else sampling


def _with_clean_history(body: Json, policy: Policy) -> Json:
    decoded = with_history(body)
    cleaned = history.cleaned(decoded, policy)
    return body if cleaned is decoded else cleaned
