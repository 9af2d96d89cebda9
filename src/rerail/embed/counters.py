"""The Prometheus counters that the proxy and the middleware share."""

import logging
from typing import TYPE_CHECKING

from rerail.guard.outcome import Outcome

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Counter

MAX_NAME = 200
_MAX_MODELS = 100  # some engines accept any name, and each would be a series of its own


class Counters:
    def __init__(self, registry: "CollectorRegistry") -> None:
        self.registry = registry
        self._models: set[str] = set()
        self._replies = self.counter("replies", "Guarded replies, healthy or not", "model", "api")
        self._unguarded = self.counter("unguarded", "Requests that went unguarded", "reason")
        self._incidents = self.counter("incidents", "Incidents", "model", "kind", "action")
        self._retries = self.counter("retries", "Retries, by what they changed", "change")
        self._refused = self.counter("retries_refused", "Replies that were denied a retry by --retry-share")
        self._discarded = self.counter("discarded_tokens", "Tokens generated and not delivered")
        self._saved = self.counter("saved_tokens", "Tokens that cut replies had left before their limit")
        self._errors = self.counter("errors", "Errors of rerail's own, or of its database")

    def counter(self, name: str, text: str, *labels: str) -> "Counter":
        from prometheus_client import Counter  # the middleware runs without it too

        return Counter(f"rerail_{name}", text, labels, registry=self.registry)

    def count_error(self, record: logging.LogRecord) -> bool:
        """A filter for the log that lets every record pass, and counts those that are errors."""
        if record.levelno >= logging.ERROR:
            self._errors.inc()
        return True

    def model_label(self, model: str) -> str:
        label = model[:MAX_NAME]
        if len(self._models) < _MAX_MODELS:
            self._models.add(label)
        return label if label in self._models else "other"

    def count_unguarded(self, reason: str) -> None:
        self._unguarded.labels(reason).inc()

    def count(self, outcome: Outcome) -> None:
        model = self.model_label(outcome.request.model)
        self._replies.labels(model, outcome.request.path).inc()
        self._refused.inc(outcome.denied_a_retry)
        if outcome.request.wants_odd_text:
            self.count_unguarded("odd_text")
        for incident in outcome.incidents:
            self._incidents.labels(model, incident.kind, incident.action).inc()
        if failure := outcome.failure:
            self._discarded.inc(failure.discarded_tokens)
            self._saved.inc(failure.saved_tokens)
            for change in failure.retries:
                self._retries.labels(change).inc()
