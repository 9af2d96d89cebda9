from dataclasses import replace

from rerail.guard.engines.client import Client
from rerail.guard.engines.engine import Engine, Outgoing, with_prefill
from rerail.guard.healing import Prefix
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest, Request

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

    def streams(self, ask: ClientRequest) -> bool:
        # Only a whole reply repeats the client's prefill, or has logprobs beside tools.
        logprobs_with_tools = ask.tools and ask.as_chat.body.get("logprobs")
        return super().streams(ask) and not ask.prefilled and not logprobs_with_tools

    def streaming(self, request: Request) -> Outgoing:
        outgoing = super().streaming(request)
        if not outgoing.openai or "timings_per_token" in outgoing.body:
            return outgoing
        return replace(outgoing.plus(timings_per_token=True), unasked=frozenset({"timings"}))

    def bypass(self, salt: str) -> Json:
        return {"cache_prompt": False}

    async def continued(self, client: Client, chat: Json, keep: Prefix) -> Json | None:
        part = "reasoning_content" if keep.thinking else "content"
        chat = with_prefill(chat, keep.content, reasoning_content=keep.reasoning)
        return chat | {"continue_final_message": part, "add_generation_prompt": False}

    async def has_chat_template(self, client: Client) -> bool:
        template = (await client.ask("/props")).json.get("chat_template")
        return template is None or not (template == "" or template.startswith(_STAND_IN_TEMPLATE))
