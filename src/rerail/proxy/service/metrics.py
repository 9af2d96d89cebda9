"""Prometheus metrics."""

import logging
import os

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest, multiprocess

from rerail.proxy.outcome import Outcome


class Metrics(logging.Handler):
    """Also a handler, so that whatever is logged as an error is counted as one."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._registry = CollectorRegistry()
        self._replies = self._counter("replies", "Guarded replies, healthy or not", "model", "api")
        self._incidents = self._counter("incidents", "Incidents", "model", "kind", "action")
        self._retries = self._counter("retries", "Retries, by what they changed", "change")
        self._refused = self._counter("retries_refused", "Replies that were denied a retry by --retry-share")
        self._discarded = self._counter("discarded_tokens", "Tokens generated and not delivered")
        self._saved = self._counter("saved_tokens", "Tokens that cut replies had left before their limit")
        self._errors = self._counter("errors", "Errors of rerail's own, or of its database")
        self.lost = self._counter("incidents_lost", "Incidents that will never be stored")
        self.unstored = self._gauge("incidents_unstored", "Incidents that wait for the database", "livesum")
        self.in_flight = self._gauge("in_flight", "Guarded requests under way", "livesum")
        self.sick = self._gauge("upstream_sick", "1 while the upstream fails its canaries", "livemostrecent")
        self.acceptance = self._gauge("draft_acceptance", "The usual share of drafts accepted, or 0", "livemax")

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"rerail_{name}", text, labels, registry=self._registry)

    def _gauge(self, name: str, text: str, over_workers: str) -> Gauge:
        return Gauge(f"rerail_{name}", text, registry=self._registry, multiprocess_mode=over_workers)  # type: ignore[arg-type]

    def emit(self, record: logging.LogRecord) -> None:
        self._errors.inc()

    def count(self, outcome: Outcome, model: str) -> None:
        self._replies.labels(model, outcome.ask.original.path).inc()
        self._refused.inc(outcome.denied_a_retry)
        for incident in outcome.incidents:
            self._incidents.labels(model, incident.failure.kind, incident.action).inc()
        if failure := outcome.failure:
            self._discarded.inc(failure.discarded_tokens)
            self._saved.inc(failure.saved_tokens)
            for change in failure.retries:
                self._retries.labels(change).inc()

    def page(self) -> bytes:
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(registry)
