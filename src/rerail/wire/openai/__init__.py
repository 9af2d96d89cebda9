"""Chat Completions and Completions, which share their envelope."""

from functools import partial

from rerail.wire.ask import CHAT, COMPLETIONS, Ask, Request
from rerail.wire.codec import Codec
from rerail.wire.events import Json
from rerail.wire.openai.reader import ChunkReader
from rerail.wire.openai.writer import ChatWriter, CompletionsWriter

__all__ = ["CHAT_CODEC", "COMPLETIONS_CODEC", "ChunkReader"]


def _ask(path: str, body: Json) -> Ask:
    request = Request(path, body)
    return Ask(request, request, stream=bool(body.get("stream")))


CHAT_CODEC = Codec(CHAT, partial(_ask, CHAT), ChunkReader, ChatWriter)
COMPLETIONS_CODEC = Codec(COMPLETIONS, partial(_ask, COMPLETIONS), ChunkReader, CompletionsWriter)
