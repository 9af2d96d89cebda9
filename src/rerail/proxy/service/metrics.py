"""The proxy's Prometheus metrics."""

import os

from prometheus_client import CollectorRegistry, Gauge, generate_latest, multiprocess

from rerail.embed.counters import Counters


class Metrics(Counters):
    def __init__(self) -> None:
        super().__init__(CollectorRegistry())
        self.lost = self.counter("incidents_lost", "Incidents that will never be stored")
        self.upstream_errors = self.counter("upstream_errors", "Requests that the upstream failed", "model", "reason")
        self.unstored = self._gauge("incidents_unstored", "Incidents that wait for the database", "livesum")
        self.in_flight = self._gauge("in_flight", "Guarded requests under way", "livesum")
        self.sick = self._gauge("upstream_sick", "1 while the upstream fails the health check", "livemostrecent")
        self.acceptance = self._gauge("draft_acceptance", "The usual share of drafts accepted, or 0", "livemax")

    def _gauge(self, name: str, text: str, over_workers: str) -> Gauge:
        return Gauge(f"rerail_{name}", text, registry=self.registry, multiprocess_mode=over_workers)  # type: ignore[arg-type]

    def page(self) -> bytes:
        registry = self.registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(registry)
