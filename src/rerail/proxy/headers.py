"""Which headers cross the proxy."""

from multidict import MultiMapping

from rerail.guard.headers import Headers, without

_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "TE", "Trailer", "Transfer-Encoding"),
    *("Upgrade", "Expect", "Host"),
)


def forwarded(headers: MultiMapping[str]) -> Headers:
    named = (name.strip() for name in headers.get("Connection", "").split(","))
    return without(headers.items(), *_HOP_BY_HOP, *named)
