"""JSON, counts and times, as loggers and spreadsheets write them."""

import json
import re
from datetime import UTC, datetime
from typing import Any

import msgspec

_GROUPED = re.compile(r"\d{1,3}(?:[,.'’\s]\d{3})+")
_ZEROS_BETWEEN = re.compile("\0[^\0]\0")
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # Python logs NaN, and JavaScript half a character: neither is JSON
        return whole_characters(json.loads(text))


def whole_characters(value: Any) -> Any:
    """Puts U+FFFD for each lone surrogate, which could not be encoded again."""
    text, changes = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
    return json.loads(text) if changes else value


def is_utf8(text: str) -> bool:
    """Whether text from a file was UTF-8. Invalid bytes are read as lone surrogates, and UTF-16 leaves zeros."""
    return (text.isascii() or not _SURROGATE.search(text)) and not _ZEROS_BETWEEN.search(text)


def embedded(value: Any) -> Any:
    """Decodes a string that holds JSON, as a table's cell may, and leaves any other value as it is."""
    try:
        return decode(value) if isinstance(value, str) and value.startswith(('{"', "[{", "{\n", "[\n")) else value
    except (ValueError, RecursionError):  # a reply may loop on opening brackets
        return value


def count_of(value: Any) -> int | None:
    if isinstance(value, str) and _GROUPED.fullmatch(value.strip()):
        value = re.sub(r"\D", "", value)
    try:
        count = int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
    return count if count >= 0 else None


def counts_in(usage: Any) -> dict[str, Any]:
    """A usage object in which a count that makes no sense is unknown, and does not cost its reply."""
    fields = usage.items() if isinstance(usage, dict) else ()
    return {name: counts_in(value) if name.endswith("details") else count_of(value) for name, value in fields}


def as_id(value: Any) -> str | int | None:
    if isinstance(value, float):  # as a data frame writes a column with gaps
        return count_of(value)
    return value if isinstance(value, str | int) and value != "" else None


def time_of(value: Any) -> datetime | None:
    """Reads ISO 8601, or seconds or milliseconds since 1970. A time with no zone is taken as UTC."""
    try:
        if (epoch := count_of(value)) is not None:
            return datetime.fromtimestamp(epoch / 1000 if epoch > 1e11 else epoch, UTC) if epoch > 1e9 else None
        time = datetime.fromisoformat(str(value).strip().replace("/", "-"))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError, OSError):
        return None


def estimated_tokens(text: str) -> int:
    """Counts four bytes a token, which is near for English and code and within a factor of two for other scripts."""
    return (len(text.encode()) + 3) // 4
