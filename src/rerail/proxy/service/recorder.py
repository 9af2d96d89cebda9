"""Turns the outcome of a reply into a log line, metrics and rows."""

import socket
import uuid
from datetime import UTC, datetime

from rerail.embed.counters import MAX_NAME
from rerail.guard.healing.failure import Incident
from rerail.guard.masking import masked_json
from rerail.guard.outcome import Outcome
from rerail.guard.wire.encoding import encode
from rerail.proxy.service.logs import log_incident
from rerail.proxy.service.metrics import Metrics
from rerail.proxy.settings import Settings
from rerail.proxy.store import Facets, StoredIncident, StoreWriter, Totals
from rerail.proxy.store.records import SLOT, cache_facet, load_facet
from rerail.report import bucket_of

_DRAFTS_AT_FAILURE = 64  # the weight of an acceptance that is known only as a share


class Recorder:
    def __init__(self, settings: Settings, store: StoreWriter, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        self._keeps_requests = settings.record
        self._replica = settings.replica or f"{socket.gethostname()}:{settings.port}"

    def record(self, outcome: Outcome, *, keyed: bool) -> None:
        """`keyed` says that the engine wanted a key for this reply, so that its incidents need the token."""
        now = datetime.now(UTC)
        self._metrics.count(outcome)
        self._store.count(self._facets(outcome, now), _totals(outcome))
        for incident in outcome.incidents:
            stored, request = self._stored(incident, outcome, now), None
            log_incident(stored)
            if self._keeps_requests and incident is outcome.incidents[0]:
                request = encode(masked_json(outcome.request.original.body, outcome.route.policy.keys)).decode()
            self._store.add(stored, request, keyed=keyed)

    def _facets(self, outcome: Outcome, now: datetime) -> Facets:
        failure, engine = outcome.failure, outcome.route.engine
        return Facets(
            slot=int(now.timestamp()) // SLOT * SLOT,
            model=self._metrics.model_label(outcome.request.model),
            replica=self._replica,
            engine=engine.name,
            engine_version=engine.version,
            context=bucket_of(outcome.prompt_tokens or outcome.request.estimated_prompt_tokens),
            cache=cache_facet(outcome.usage.cached),
            load=load_facet(outcome.concurrent),
            kind=failure.kind if failure else "",
            action=failure.action if failure else "",
        )

    def _stored(self, incident: Incident, outcome: Outcome, now: datetime) -> StoredIncident:
        return StoredIncident(
            id=uuid.uuid4().hex,
            time=now,
            kind=incident.kind,
            channel=incident.channel,
            action=incident.action,
            reason=incident.reason,
            onset=incident.onset,
            before=incident.before,
            after=incident.after,
            retries=incident.retries,
            advice=incident.advice,
            degenerate_history=outcome.degenerate_history,
            model=incident.model[:MAX_NAME],
            api=outcome.request.path,
            replica=self._replica,
            engine=outcome.route.engine.name,
            engine_version=outcome.route.engine.version,
            request_id=outcome.request_id[:MAX_NAME],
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
