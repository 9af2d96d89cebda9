"""Chat Completions and Completions, which share their envelope."""

import msgspec
from msgspec import Struct

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.events import Json
from rerail.guard.wire.openai.reader import ChunkReader
from rerail.guard.wire.openai.writer import ChatWriter, CompletionsWriter
from rerail.guard.wire.request import CHAT, COMPLETIONS, Dialect, Request, Translation

__all__ = ["CHAT_CODEC", "COMPLETIONS_CODEC", "ChunkReader"]


class _Call(Struct):
    function: Json | None = None


class _Message(Struct):
    role: str
    tool_calls: list[_Call] | None = None


class _Chat(Struct):
    messages: list[_Message]


class _Completion(Struct):
    prompt: object


def _chat(body: Json, dialect: Dialect) -> Translation:
    msgspec.convert(body, _Chat)
    return Translation(Request(CHAT, body))


def _completion(body: Json, dialect: Dialect) -> Translation:
    msgspec.convert(body, _Completion)
    return Translation(Request(COMPLETIONS, body))


CHAT_CODEC = Codec(CHAT, _chat, ChunkReader, ChatWriter)
COMPLETIONS_CODEC = Codec(COMPLETIONS, _completion, ChunkReader, CompletionsWriter)
