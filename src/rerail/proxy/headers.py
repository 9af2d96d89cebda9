"""Which headers cross the proxy."""

from multidict import CIMultiDict, MultiMapping

MODE = "X-Rerail-Mode"
REQUEST_ID = "X-Request-Id"
CONVERSATION = ("X-Claude-Code-Session-Id", "Session-Id")
_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-connection",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
    }
    | {"upgrade", "expect", "host", MODE.lower()}
)
_OF_THE_BODY = ("content-length", "content-encoding")


def forwarded(headers: MultiMapping[str], *, same_body: bool) -> CIMultiDict[str]:
    named = (name.strip() for name in headers.get("Connection", "").lower().split(","))
    dropped = _HOP_BY_HOP.union(named, () if same_body else _OF_THE_BODY)
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


def for_guarded_request(headers: MultiMapping[str]) -> CIMultiDict[str]:
    kept = forwarded(headers, same_body=False)
    kept["Accept-Encoding"] = "identity"
    kept.popall("X-Conversation-Id", None)  # with it, llama.cpp goes on generating after a disconnect
    return kept
