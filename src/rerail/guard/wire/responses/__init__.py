"""OpenAI's Responses API."""

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.responses.reader import ResponsesReader
from rerail.guard.wire.responses.request import PATH, ask
from rerail.guard.wire.responses.writer import ResponsesWriter

CODEC = Codec(PATH, ask, ResponsesReader, ResponsesWriter)
