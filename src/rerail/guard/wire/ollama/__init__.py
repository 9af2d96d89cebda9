"""Ollama's own two APIs."""

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.ollama.reader import OllamaReader
from rerail.guard.wire.ollama.request import API_CHAT, API_GENERATE, chat_to_chat, generate_to_chat
from rerail.guard.wire.ollama.writer import OllamaWriter

__all__ = ["API_CHAT", "API_GENERATE", "CHAT_CODEC", "GENERATE_CODEC", "OLLAMA_PATHS"]

OLLAMA_PATHS = (API_CHAT, API_GENERATE)
CHAT_CODEC = Codec(API_CHAT, chat_to_chat, OllamaReader, OllamaWriter, streams_by_default=True)
GENERATE_CODEC = Codec(API_GENERATE, generate_to_chat, OllamaReader, OllamaWriter, streams_by_default=True)
