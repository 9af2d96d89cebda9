"""What is stored."""

from bisect import bisect_right
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct

SLOT = 300  # seconds of traffic that are counted together
WIDTHS = (SLOT, 10_800, 86_400)  # it is counted in slots of each width, so that a long range reads few rows
CACHE = ("miss", "hit", "unknown")
LOADS = ("1", "2–7", "8–31", "32+")
LOAD_EDGES = (2, 8, 32)  # where each load but the first begins

# Requests with no judged reply are counted as traffic of these kinds, with their reason as the action.
ERROR, REJECTED, UNGUARDED = UNJUDGED = ("upstream error", "bad request", "unguarded")


class StoredIncident(Struct, kw_only=True, tag_field="rerail_incident", tag=1):
    """Also the export format, whose version is the tag."""

    id: str
    time: datetime
    kind: str
    channel: str
    action: str
    reason: str
    onset: int
    before: str
    after: str
    retries: list[str]
    advice: str
    degenerate_history: bool
    model: str
    api: str
    replica: str
    engine: str
    engine_version: str
    request_id: str
    prompt_tokens: int | None
    cached_tokens: int | None
    concurrent: int
    discarded_tokens: int
    draft_acceptance: float | None
    usual_draft_acceptance: float | None
    upstream: str = ""
    refusal: str = ""  # why there was no retry, or no further one
    false_alarm: bool = False
    request: dict[str, Any] | None = None


class Build(NamedTuple):
    """What serves a model on one replica."""

    model: str
    replica: str
    engine: str  # with its version
    checkpoint: str


class Facets(NamedTuple):
    """What replies are counted by. `kind` and `action` are empty for healthy ones."""

    slot: int
    model: str
    replica: str
    engine: str = ""
    engine_version: str = ""
    context: str = ""
    cache: str = ""
    load: str = ""
    kind: str = ""
    action: str = ""


class Totals(NamedTuple):
    replies: int = 0
    saved_tokens: int = 0
    discarded_tokens: int = 0
    drafted: int = 0
    accepted: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


def slot_of(time: float, width: int = SLOT) -> int:
    return int(time) // width * width


def cache_facet(cached_tokens: int | None) -> str:
    if cached_tokens is None:
        return "unknown"
    return "hit" if cached_tokens else "miss"


def load_facet(concurrent: int) -> str:
    return LOADS[bisect_right(LOAD_EDGES, concurrent)]
