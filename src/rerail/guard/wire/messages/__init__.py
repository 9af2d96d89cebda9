"""Anthropic's Messages API."""

from rerail.guard.wire.codec import Codec
from rerail.guard.wire.messages.reader import MessagesReader
from rerail.guard.wire.messages.request import to_chat
from rerail.guard.wire.messages.writer import MessagesWriter

MESSAGES = "/v1/messages"
CODEC = Codec(MESSAGES, to_chat, MessagesReader, MessagesWriter)
