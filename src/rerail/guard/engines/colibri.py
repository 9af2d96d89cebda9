"""colibri."""

from rerail.guard.engines.engine import Engine, with_prefill
from rerail.guard.engines.server import Server
from rerail.guard.healing.retries import Prefix
from rerail.guard.protocol import Probing
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest, Dialect, Thinking, given


class Colibri(Engine):
    name = "colibri"
    abilities = "continues answers that have no tools"
    penalties = ()  # it answers them with an error
    seeds = False  # it ignores them, and samples anew

    def can_stream(self, request: ClientRequest) -> bool:
        return super().can_stream(request) and not request.settings.get("logprobs")

    def dialect(self, model: str) -> Dialect:
        return Dialect(thinking=_thinking)

    def continued(self, server: Server, chat: Json, keep: Prefix) -> Probing[Json | None]:
        if chat.get("tools") or not keep.content or keep.content[-1].isspace():
            return None
        if not (yield server.probe("/health")).json.get("continue_assistant"):  # older builds start over
            return None
        return with_prefill(chat, keep.content, reasoning_content=keep.reasoning)


def _thinking(thinking: Thinking) -> Json:
    return given(enable_thinking=thinking.type and thinking.type != "disabled")
