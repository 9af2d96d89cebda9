"""Anthropic's Messages API."""

from rerail.wire.codec import Codec
from rerail.wire.messages.reader import MessagesReader
from rerail.wire.messages.request import PATH, ask
from rerail.wire.messages.writer import MessagesWriter

CODEC = Codec(PATH, ask, MessagesReader, MessagesWriter)
