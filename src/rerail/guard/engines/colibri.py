from rerail.guard.engines.client import Client
from rerail.guard.engines.engine import Engine, with_prefill
from rerail.guard.healing import Prefix
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest


class Colibri(Engine):
    name = "colibri"
    abilities = "continues answers that have no tools"
    penalties = ()  # it answers them with an error
    seeds = False  # it ignores them, and samples anew

    def streams(self, ask: ClientRequest) -> bool:
        return super().streams(ask) and not ask.as_chat.body.get("logprobs")

    async def continued(self, client: Client, chat: Json, keep: Prefix) -> Json | None:
        if chat.get("tools") or not keep.content or keep.content[-1].isspace():
            return None
        if not (await client.ask("/health")).json.get("continue_assistant"):  # older builds start over
            return None
        return with_prefill(chat, keep.content, reasoning_content=keep.reasoning)
