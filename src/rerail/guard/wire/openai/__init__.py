"""Chat Completions and Completions, which share their envelope."""

from functools import partial

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.events import Json
from rerail.guard.wire.openai.reader import ChunkReader
from rerail.guard.wire.openai.writer import ChatWriter, CompletionsWriter
from rerail.guard.wire.request import CHAT, COMPLETIONS, ClientRequest, Request

__all__ = ["CHAT_CODEC", "COMPLETIONS_CODEC", "ChunkReader"]


def _ask(path: str, body: Json) -> ClientRequest:
    request = Request(path, body)
    return ClientRequest(request, request, stream=bool(body.get("stream")))


CHAT_CODEC = Codec(CHAT, partial(_ask, CHAT), ChunkReader, ChatWriter)
COMPLETIONS_CODEC = Codec(COMPLETIONS, partial(_ask, COMPLETIONS), ChunkReader, CompletionsWriter)
