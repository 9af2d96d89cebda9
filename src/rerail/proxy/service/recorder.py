"""Turns the outcome of a reply into a log line, metrics and rows."""

import socket
import uuid
from datetime import UTC, datetime

from rerail.guard.healing import Incident
from rerail.proxy.outcome import Outcome
from rerail.proxy.service.logs import log_incident
from rerail.proxy.service.metrics import Metrics
from rerail.proxy.service.redaction import Redactor
from rerail.proxy.settings import Settings
from rerail.proxy.store import Facets, StoredIncident, StoreWriter, Totals
from rerail.proxy.store.records import SLOT, cache_facet, load_facet
from rerail.report import bucket_of

_MAX_MODELS = 100  # some engines accept any name, and each would be a series of its own
_MAX_NAME = 200
_DRAFTS_AT_FAILURE = 64  # the weight of an acceptance that is known only as a share


class Recorder:
    def __init__(self, settings: Settings, store: StoreWriter, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        self._keeps_requests = settings.record
        self._replica = settings.replica or f"{socket.gethostname()}:{settings.port}"
        self._models: set[str] = set()

    def record(self, outcome: Outcome, *, keyed: bool) -> None:
        now, model = datetime.now(UTC), self._counted_as(outcome.ask.model[:_MAX_NAME])
        self._metrics.count(outcome, model)
        self._store.count(self._facets(outcome, model, now), _totals(outcome))
        for incident in outcome.incidents:
            redactor = Redactor(outcome.route.client.headers)
            stored = self._stored(incident, outcome, now, redactor)
            log_incident(stored)
            keeps = self._keeps_requests and incident is outcome.incidents[0]
            self._store.add(stored, redactor.request(outcome.ask.original.body) if keeps else None, keyed=keyed)

    def _counted_as(self, model: str) -> str:
        if len(self._models) < _MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else "other"

    def _facets(self, outcome: Outcome, model: str, now: datetime) -> Facets:
        failure, identity = outcome.failure, outcome.identity
        return Facets(
            slot=int(now.timestamp()) // SLOT * SLOT,
            model=model,
            replica=self._replica,
            engine=identity.engine.name,
            engine_version=identity.version,
            context=bucket_of(outcome.prompt_tokens or outcome.ask.estimated_prompt_tokens),
            cache=cache_facet(outcome.usage.cached),
            load=load_facet(outcome.concurrent),
            kind=failure.failure.kind if failure else "",
            action=failure.action if failure else "",
        )

    def _stored(self, incident: Incident, outcome: Outcome, now: datetime, redactor: Redactor) -> StoredIncident:
        failure = incident.failure
        return StoredIncident(
            id=uuid.uuid4().hex,
            time=now,
            kind=failure.kind,
            channel=failure.channel,
            action=incident.action,
            reason=redactor.text(failure.reason),
            onset=failure.onset,
            before=redactor.text(failure.excerpt[0]),
            after=redactor.text(failure.excerpt[1]),
            retries=incident.retries,
            advice=incident.advice,
            degenerate_history=outcome.degenerate_history,
            model=outcome.ask.model[:_MAX_NAME],
            api=outcome.ask.original.path,
            replica=self._replica,
            engine=outcome.identity.engine.name,
            engine_version=outcome.identity.version,
            request_id=outcome.request_id[:_MAX_NAME],
            prompt_tokens=outcome.prompt_tokens,
            cached_tokens=outcome.usage.cached,
            concurrent=outcome.concurrent,
            discarded_tokens=incident.discarded_tokens,
            draft_acceptance=outcome.draft_acceptance,
            usual_draft_acceptance=outcome.route.upstream.drafts.baseline,
        )


def _totals(outcome: Outcome) -> Totals:
    failure, usage = outcome.failure, outcome.usage
    drafted, accepted = usage.drafted or 0, usage.accepted or 0
    if outcome.draft_acceptance is not None and (failure or not drafted):
        drafted, accepted = _DRAFTS_AT_FAILURE, round(_DRAFTS_AT_FAILURE * outcome.draft_acceptance)
    saved, discarded = (failure.saved_tokens, failure.discarded_tokens) if failure else (0, 0)
    return Totals(1, saved, discarded, drafted, accepted)
