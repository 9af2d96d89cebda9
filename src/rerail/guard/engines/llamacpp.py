"""llama.cpp."""

from dataclasses import replace

from rerail.guard.engines.engine import Engine, Outgoing, short_chat, with_prefill
from rerail.guard.engines.server import Server
from rerail.guard.healing.retries import Prefix
from rerail.guard.protocol import Probing
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest

# What the server uses for a model that has no template.
_STAND_IN_TEMPLATE = "{%- for message in messages -%}\n  {{- '<|im_start|>' + message.role"


class LlamaCpp(Engine):
    name = "llamacpp"
    abilities = "continues answers and reasoning, bypasses its cache, takes penalties and DRY"
    version_at = ("/props", "build_info")
    penalties = (
        {"dry_multiplier": 0.8, "dry_penalty_last_n": 2048, "repeat_penalty": 1.1, "repeat_last_n": 128},
        {"dry_multiplier": 1.2, "dry_penalty_last_n": 2048, "repeat_penalty": 1.2, "repeat_last_n": 256},
    )

    def can_stream(self, request: ClientRequest) -> bool:
        # Only a whole reply repeats the client's prefill, or has logprobs beside tools.
        logprobs_with_tools = request.tools and request.settings.get("logprobs")
        return super().can_stream(request) and not request.prefilled and not logprobs_with_tools

    def watched(self, outgoing: Outgoing) -> Outgoing:
        if not outgoing.openai or "timings_per_token" in outgoing.body:
            return outgoing
        return replace(outgoing.plus(timings_per_token=True), hidden="timings")

    def bypass(self, salt: str) -> Json:
        return {"cache_prompt": False}

    def continued(self, server: Server, chat: Json, keep: Prefix) -> Probing[Json | None]:
        part = "reasoning_content" if keep.thinking else "content"
        continuing = {"continue_final_message": part, "add_generation_prompt": False}
        trial = with_prefill(short_chat(chat), "Hello there") | continuing | {"continue_final_message": "content"}
        prompt = (yield server.probe("/apply-template", trial)).json.get("prompt")
        if isinstance(prompt, str) and not prompt.endswith("Hello there"):
            return None
        return with_prefill(chat, keep.content, reasoning_content=keep.reasoning) | continuing

    def has_chat_template(self, server: Server) -> Probing[bool]:
        template = (yield server.probe("/props")).json.get("chat_template")
        return not isinstance(template, str) or not (template == "" or template.startswith(_STAND_IN_TEMPLATE))
