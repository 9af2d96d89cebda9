"""Keeps keys out of what is logged and stored."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from rerail.guard.masking import MASK, SECRET_NAME, masked
from rerail.guard.wire.events import Json

_KEY_NAME = re.compile(rf"(?:{SECRET_NAME}|authorization|cookie|cache_salt)$", re.IGNORECASE)
_SHORTEST_KEY = 8  # a dummy such as "none" is also a word


class Redactor:
    """Knows a client's own keys from its headers, and others by their names and shapes."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        offered = (value.rpartition(" ")[2] for name, value in headers.items() if _KEY_NAME.search(name))
        self._own_keys = [key for key in offered if len(key) >= _SHORTEST_KEY]

    def text(self, text: str) -> str:
        for key in self._own_keys:
            text = text.replace(key, MASK)
        return masked(text)

    def request(self, body: Json) -> str:
        return msgspec.json.encode(self._value("", body)).decode()

    def _value(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(name, item) for item in value]
        if isinstance(value, str) and not value.startswith("data:"):
            return MASK if _KEY_NAME.search(name) else self.text(value)
        return value
