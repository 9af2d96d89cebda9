"""Whether Ollama continues a message is up to each model's template, so we look at the rendered prompt."""

from dataclasses import replace

from rerail.engines.client import Client
from rerail.engines.engine import Engine, with_prefill
from rerail.guard import Prefix, Retry
from rerail.wire.ask import CHAT, Ask, Request, given
from rerail.wire.events import Json
from rerail.wire.ollama import API_CHAT, API_GENERATE
from rerail.wire.ollama.request import SAME_IN_CHAT

_RENDER_SECONDS = 30  # the model may have to load


class Ollama(Engine):
    name = "ollama"
    abilities = "continues answers, and reasoning where the model's template allows; takes penalties"
    version_at = ("/api/version", "version")

    async def spell(self, client: Client, ask: Ask, retry: Retry, salt: str) -> Request | None:
        fresh = replace(retry, keep=Prefix())
        if ask.original.path in (API_CHAT, API_GENERATE) and not retry.fallback:
            request = self._native(ask, fresh)
        else:
            request = await super().spell(client, ask, fresh, salt)
        if request is None or not retry.keep:
            return request
        path, body = request
        if "messages" in body:
            field = "thinking" if path == API_CHAT else "reasoning"
            prefilled = Request(path, with_prefill(body, retry.keep.content, **{field: retry.keep.reasoning}))
            if _leaves_open(await _render(client, prefilled), retry.keep):
                return prefilled
        # A raw prompt can always be continued, but then nothing parses reasoning or tool calls.
        if retry.keep.reasoning or ask.tools or ask.has_images or ask.portable.body.get("logprobs"):
            return None
        native = _as_native(request)
        prompt = body["prompt"] if body.get("raw") else await _render(client, request if "messages" in body else native)
        raw = given(model=body.get("model"), keep_alive=body.get("keep_alive"), raw=True)
        raw |= {"prompt": prompt + retry.keep.content, "options": _looking_back(retry) | native.body["options"]}
        return Request(API_GENERATE, raw) if prompt else None

    def _native(self, ask: Ask, retry: Retry) -> Request | None:
        """Stays on the client's own API, since other options there would reload the model."""
        path, body = ask.original
        options = body.get("options") or {}
        changes = self.changes(options, retry, "")
        if changes is None or retry.require_call:
            return None
        options = _looking_back(retry) | options | changes | given(num_predict=retry.max_tokens)
        return Request(path, body | {"options": options} | ({"raw": False} if retry.templated else {}))


def _looking_back(retry: Retry) -> Json:
    """By default a penalty sees 64 tokens, less than many a loop's period."""
    return {"repeat_last_n": 512} if retry.penalty else {}


def _leaves_open(prompt: str, keep: Prefix) -> bool:
    if keep.content or keep.thinking:
        return prompt.rstrip().endswith((keep.content or keep.reasoning).strip())
    _, found, after = prompt.rpartition(keep.reasoning.strip())
    return bool(found) and after.strip() == "</think>"


def _as_native(request: Request) -> Request:
    path, body = request
    if path in (API_CHAT, API_GENERATE):
        return request
    # The OpenAI endpoints have their own defaults.
    options = {"temperature": 1.0, "top_p": 1.0} | {key: body[key] for key in SAME_IN_CHAT if body.get(key) is not None}
    options |= given(num_predict=body.get("max_tokens"))
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    return Request(API_GENERATE, given(model=body.get("model"), prompt=body.get("prompt"), options=options))


async def _render(client: Client, request: Request) -> str:
    """The prompt that a request would get, or nothing if this build cannot tell."""
    path, body = request
    one_token = {"max_tokens": 1} if path == CHAT else {"options": (body.get("options") or {}) | {"num_predict": 1}}
    answer = await client.ask(path, body | one_token | {"stream": False, "_debug_render_only": True}, _RENDER_SECONDS)
    return str((answer.json.get("_debug_info") or {}).get("rendered_template", ""))
