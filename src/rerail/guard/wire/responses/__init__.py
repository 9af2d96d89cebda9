"""OpenAI's Responses API."""

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.responses.reader import ResponsesReader
from rerail.guard.wire.responses.request import to_chat
from rerail.guard.wire.responses.writer import ResponsesWriter

RESPONSES = "/v1/responses"
CODEC = Codec(RESPONSES, to_chat, ResponsesReader, ResponsesWriter)
