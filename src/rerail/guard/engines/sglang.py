import uuid

from rerail.guard.engines.client import Client
from rerail.guard.engines.engine import Outgoing, RunningUsage, with_prefill
from rerail.guard.healing import Prefix
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import Request

_OTHER_THINK_TAGS = ("gpt-oss", "gemma", "mistral", "magistral", "kimi-k3")


class Sglang(RunningUsage):
    name = "sglang"
    abilities = "continues answers and reasoning, bypasses its cache, takes penalties"
    version_at = ("/server_info", "version")

    def streaming(self, request: Request) -> Outgoing:
        outgoing = super().streaming(request)
        # The scheduler aborts by prefix, so ids have one length.
        return outgoing.plus(rid=uuid.uuid4().hex) if outgoing.openai and not outgoing.body.get("rid") else outgoing

    async def abort(self, client: Client, outgoing: Outgoing) -> None:
        """Some builds decode on after a disconnect, and forget the id with it."""
        if isinstance(rid := outgoing.body.get("rid"), str):
            await client.ask("/abort_request", {"rid": rid}, seconds=0.5)

    async def continued(self, client: Client, chat: Json, keep: Prefix) -> Json | None:
        """The prefill is one string after the generation prompt, which may or may not open the reasoning."""
        if keep.reasoning and any(name in str(chat.get("model")).lower() for name in _OTHER_THINK_TAGS):
            return None
        opened = await self._opens_reasoning(client, chat)
        prefill = keep.content
        if keep.reasoning or (opened and not keep.content.lstrip().startswith("<think>")):
            closing = "" if keep.thinking else "</think>"
            prefill = ("<think>" if opened is False else "") + keep.reasoning + closing + keep.content
        return with_prefill(chat, prefill) | {"continue_final_message": True, "rid": None}

    async def _opens_reasoning(self, client: Client, chat: Json) -> bool | None:
        switches = {key: chat[key] for key in ("model", "chat_template_kwargs", "reasoning_effort") if key in chat}
        rendered = await client.ask("/v1/tokenize", switches | {"messages": [{"role": "user", "content": "Hi"}]})
        if not (tokens := rendered.json.get("tokens")):
            return None
        ending = await client.ask("/v1/detokenize", switches | {"tokens": tokens[-8:], "skip_special_tokens": False})
        text = ending.json.get("text")
        return text.rstrip().endswith("<think>") if isinstance(text, str) else None
