"""Headers as pairs of text, which every HTTP library can give and take."""

from collections.abc import Iterable

Headers = list[tuple[str, str]]

MODE = "X-Rerail-Mode"


def header(headers: Headers, name: str) -> str:
    """Returns the first value of a header, or an empty string."""
    return next((value for key, value in headers if key.lower() == name.lower()), "")


def without(headers: Iterable[tuple[str, str]], *names: str) -> Headers:
    dropped = {name.lower() for name in names}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def unpacked(headers: Iterable[tuple[str, str]]) -> Headers:
    """Returns the headers for a body that a library has decompressed, if it was compressed."""
    pairs = list(headers)
    return without(pairs, "Content-Encoding", "Content-Length") if header(pairs, "Content-Encoding") else pairs


def decoded(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in raw]


def encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}
