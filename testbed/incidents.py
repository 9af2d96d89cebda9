"""Made-up rows for the store."""

import uuid
from datetime import UTC, datetime, timedelta

from rerail.proxy.store import Facets, StoredIncident, Totals
from rerail.proxy.store.records import slot_of


def incident(days_ago=0, **fields):
    usual = {
        "id": uuid.uuid4().hex,
        "time": datetime.now(UTC) - timedelta(days=days_ago),
        "kind": "loop",
        "channel": "content",
        "action": "healed",
        "reason": "a phrase repeats",
        "onset": 5,
        "before": "Fine.",
        "after": " And again." * 20,
        "retries": ["repetition penalty"],
        "advice": "",
        "model": "m",
        "api": "/v1/messages",
        "replica": "a",
        "engine": "vllm",
        "engine_version": "1",
        "request_id": "r",
        "prompt_tokens": 40_000,
        "cached_tokens": None,
        "concurrent": 1,
        "discarded_tokens": 9,
        "degenerate_history": False,
        "draft_acceptance": None,
        "usual_draft_acceptance": 0.7,
    }
    return StoredIncident(**usual | fields)


def facets(days_ago=0, **fields):
    slot = slot_of(datetime.now(UTC).timestamp() - days_ago * 86_400)
    return Facets(slot, "m", "a", "vllm", "1", "0–2K", "hit", "1", "", "")._replace(**fields)


def add_failure(store, failure, request=None):
    """Stores an incident and counts its reply, as a guard does."""
    named = {name: getattr(failure, name) for name in ("model", "replica", "kind", "action")}
    counted = facets(slot=slot_of(failure.time.timestamp()), context="32–64K", cache="unknown", **named)
    store.add(failure, request, context=counted.context)
    store.count(counted, Totals(1))
