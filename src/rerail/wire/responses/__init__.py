"""OpenAI's Responses API."""

from rerail.wire.codec import Codec
from rerail.wire.responses.reader import ResponsesReader
from rerail.wire.responses.request import PATH, ask
from rerail.wire.responses.writer import ResponsesWriter

CODEC = Codec(PATH, ask, ResponsesReader, ResponsesWriter)
