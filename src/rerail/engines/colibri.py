from rerail.engines.client import Client
from rerail.engines.engine import Engine, with_prefill
from rerail.guard import Prefix
from rerail.wire.ask import Ask
from rerail.wire.events import Json


class Colibri(Engine):
    name = "colibri"
    abilities = "continues answers that have no tools"
    penalties = ()  # it answers them with an error
    seeds = False  # it ignores them, and samples anew

    def streams(self, ask: Ask) -> bool:
        return super().streams(ask) and not ask.portable.body.get("logprobs")

    async def continued(self, client: Client, chat: Json, keep: Prefix) -> Json | None:
        if chat.get("tools") or not keep.content or keep.content[-1].isspace():
            return None
        if not (await client.ask("/health")).json.get("continue_assistant"):  # older builds start over
            return None
        return with_prefill(chat, keep.content, reasoning_content=keep.reasoning)
