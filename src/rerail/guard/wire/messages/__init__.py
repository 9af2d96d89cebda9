"""Anthropic's Messages API."""

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.messages.reader import MessagesReader
from rerail.guard.wire.messages.request import PATH, ask
from rerail.guard.wire.messages.writer import MessagesWriter

CODEC = Codec(PATH, ask, MessagesReader, MessagesWriter)
