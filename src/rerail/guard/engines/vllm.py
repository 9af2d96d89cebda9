from rerail.guard.engines.client import Client
from rerail.guard.engines.engine import RunningUsage, with_prefill
from rerail.guard.healing import Prefix
from rerail.guard.wire.events import Json

# Their prompts are rendered by code that ignores `continue_final_message`.
_CANNOT_CONTINUE = ("gpt-oss", "deepseek-v4-")


class Vllm(RunningUsage):
    name = "vllm"
    abilities = "continues answers, closes reasoning, bypasses its cache, takes penalties"
    version_at = ("/version", "version")

    async def continued(self, client: Client, chat: Json, keep: Prefix) -> Json | None:
        # The template renders the prefill as history, and no template leaves the reasoning open there.
        if keep.thinking or any(name in f"{chat.get('model')}-".lower() for name in _CANNOT_CONTINUE):
            return None
        chat = with_prefill(chat, keep.content, reasoning=keep.reasoning, reasoning_content=keep.reasoning)
        return chat | {"continue_final_message": True, "add_generation_prompt": False}
