"""Ollama's own two APIs."""

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.ollama.reader import OllamaReader
from rerail.guard.wire.ollama.request import API_CHAT, API_GENERATE, ask_chat, ask_generate
from rerail.guard.wire.ollama.writer import OllamaWriter

__all__ = ["API_CHAT", "API_GENERATE", "CHAT_CODEC", "GENERATE_CODEC", "OLLAMA_PATHS"]

OLLAMA_PATHS = (API_CHAT, API_GENERATE)
CHAT_CODEC = Codec(API_CHAT, ask_chat, OllamaReader, OllamaWriter)
GENERATE_CODEC = Codec(API_GENERATE, ask_generate, OllamaReader, OllamaWriter)
