"""Ollama. Each model's template decides whether a message can be continued, so the guard looks at the prompt."""

from dataclasses import replace

from rerail.guard.engines.engine import Engine, with_prefill
from rerail.guard.engines.server import Server
from rerail.guard.healing.retries import Prefix, Retry
from rerail.guard.protocol import Probing
from rerail.guard.wire.ollama import API_GENERATE, OLLAMA_PATHS
from rerail.guard.wire.ollama.request import SAME_IN_CHAT, native_message
from rerail.guard.wire.request import CHAT, ClientRequest, Request, given

_RENDER_SECONDS = 30  # the model may have to load


class _Options(Engine):
    """What Ollama's own API takes. Its OpenAI endpoints have no repetition penalty."""

    penalties = ({"repeat_penalty": 1.2, "repeat_last_n": 1024}, {"repeat_penalty": 1.35, "repeat_last_n": 1024})


class Ollama(Engine):
    name = "ollama"
    abilities = "continues answers, and reasoning where the model's template allows; takes penalties"
    version_at = ("/api/version", "version")

    def checkpoint(self, model: str = "") -> str:
        return model or super().checkpoint()  # it loads whichever model a request names

    def builds_whole_from_stream(self, request: ClientRequest) -> bool:
        return request.path in OLLAMA_PATHS and bool(self.version)  # of a real Ollama, not another server of its API

    def build_retry(self, server: Server, request: ClientRequest, retry: Retry, salt: str) -> Probing[Request | None]:
        # A client of Ollama's own API stays on it, since other options would reload the model.
        stays = request.path in OLLAMA_PATHS and not retry.fallback
        fresh = native = _changed(request.original if stays else _as_generate(request.as_chat), retry)
        if not stays:
            fresh = yield from super().build_retry(server, request, replace(retry, keep=Prefix()), salt)
        if fresh is None or not retry.keep:
            return fresh
        is_chat = "messages" in fresh.body
        if is_chat:
            reasoning = {"thinking" if stays else "reasoning": retry.keep.reasoning}
            prefilled = Request(fresh.path, with_prefill(fresh.body, retry.keep.content, **reasoning))
            if _leaves_open((yield from _render(server, prefilled)), retry.keep):
                return prefilled
        # A raw prompt can always be continued, but then nothing parses reasoning or tool calls.
        needs_chat = retry.keep.reasoning or request.tools or request.has_images or request.settings.get("logprobs")
        if not native or needs_chat:
            return None
        prompt = native.body["prompt"] if native.body.get("raw") else None
        prompt = prompt or (yield from _render(server, fresh if is_chat else native))
        same = {key: native.body[key] for key in ("model", "options", "keep_alive") if key in native.body}
        return Request(API_GENERATE, same | {"prompt": prompt + retry.keep.content, "raw": True}) if prompt else None


def _changed(request: Request, retry: Retry) -> Request | None:
    path, body = request
    options = body.get("options") or {}
    changes = _Options().changes(options, retry, "")
    if changes is None or (retry.follow_up and "messages" not in body):
        return None
    options = options | changes | given(num_predict=retry.max_tokens)
    if retry.follow_up:
        body = body | {"messages": [*body["messages"], *map(native_message, retry.follow_up)]}
    return Request(path, body | {"options": options} | ({"raw": False} if retry.templated else {}))


def _as_generate(request: Request) -> Request:
    body = request.body
    options = {"temperature": 1.0, "top_p": 1.0}  # the defaults of the OpenAI endpoints
    options |= {key: body[key] for key in SAME_IN_CHAT if body.get(key) is not None}
    stop = {"stop": [body["stop"]]} if isinstance(body.get("stop"), str) else {}
    return Request(API_GENERATE, given(model=body.get("model"), prompt=body.get("prompt"), options=options | stop))


def _leaves_open(prompt: str, keep: Prefix) -> bool:
    if keep.content or keep.thinking:
        return prompt.rstrip().endswith((keep.content or keep.reasoning).strip())
    _, found, after = prompt.rpartition(keep.reasoning.strip() or "<think>")
    return bool(found) and after.strip() == "</think>"


def _render(server: Server, request: Request) -> Probing[str]:
    """Returns the prompt that a request would get, or nothing if this build cannot tell."""
    path, body = request
    one_token = {"max_tokens": 1} if path == CHAT else {"options": (body.get("options") or {}) | {"num_predict": 1}}
    answer = yield server.probe(path, body | one_token | {"stream": False, "_debug_render_only": True}, _RENDER_SECONDS)
    return str((answer.json.get("_debug_info") or {}).get("rendered_template", ""))
