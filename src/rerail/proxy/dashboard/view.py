"""What a page's address asks for, and the addresses of the views near it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

from rerail.proxy.store import queries

RANGES = {"1h": 300, "24h": 3_600, "7d": 21_600, "30d": 86_400}  # and the seconds in each bar
UNNAMED = "(unnamed)"  # in an address, where an empty value means any
_NAMES = ("range", "since", "until", *queries.FACETS, "only", "search", "page", "id")
_LAST_PAGE = 1_000_000


@dataclass(frozen=True)
class View:
    query: Mapping[str, str]  # never with the token, so that no link has it
    with_keyed: bool

    @classmethod
    def of(cls, query: Mapping[str, str], *, with_keyed: bool) -> "View":
        """Raises `ValueError`."""
        known = {name: query[name].replace("\0", "␀") for name in _NAMES if query.get(name)}
        if known.get("range", "24h") not in RANGES:
            raise ValueError(f"range must be one of {', '.join(RANGES)}")
        if known.get("only", "failures") not in ("failures", "false alarms"):
            raise ValueError('only must be "failures" or "false alarms"')
        if not (page := known.get("page", "1")).isdecimal() or not 1 <= int(page) <= _LAST_PAGE:
            raise ValueError(f"page must be a number from 1 to {_LAST_PAGE}")
        return cls(known, with_keyed)

    @property
    def page(self) -> int:
        return int(self.query.get("page", "1"))

    def selection(self) -> queries.Selection:
        query = self.query
        since = query.get("since") or query.get("range")
        return queries.Selection(
            since=queries.moment(since) if since else 0,
            until=queries.moment(query["until"]) if "until" in query else None,
            facets={name: "" if query[name] == UNNAMED else query[name] for name in queries.FACETS if name in query},
            search=query.get("search", "").strip(),
            only=query.get("only"),
            with_keyed=self.with_keyed,
        )

    def link(self, path: str, **changes: str | int | datetime | None) -> str:
        """The address of a page with this view's filters and some changes. None takes a filter away."""
        query = {**self.query, "page": None, "id": None, **changes}
        given = {name: _in_address(value) for name, value in query.items() if value is not None}
        return f"{path}?{urlencode(given, safe='/:')}" if given else path


def _in_address(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"
    return str(value) or UNNAMED
