"""Keeps keys out of what is logged and stored."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from rerail.wire.events import Json

REMOVED = "[removed]"
_KEY_NAME = re.compile(r"(?:api[-_]?key|authorization|token|secret|password|cookie|cache_salt)$", re.IGNORECASE)
_KEY_SHAPE = r"\b(?:sk|hf|ghp|gho|github_pat|xox[bp])[-_][\w-]{16,}|\bAKIA[A-Z0-9]{16}\b"
_SHORTEST_KEY = 8  # a dummy such as "none" is also a word


class Redactor:
    """Knows a client's own keys from its headers, and others by their names and shapes."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        own = (value.rpartition(" ")[2] for name, value in headers.items() if _KEY_NAME.search(name))
        self._keys = re.compile("|".join([*(re.escape(key) for key in own if len(key) >= _SHORTEST_KEY), _KEY_SHAPE]))

    def text(self, text: str) -> str:
        return self._keys.sub(REMOVED, text)

    def request(self, body: Json) -> str:
        return msgspec.json.encode(self._value("", body)).decode()

    def _value(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(name, item) for item in value]
        if isinstance(value, str):
            return REMOVED if _KEY_NAME.search(name) else self.text(value)
        return value
