"""Turns the outcome of a reply into a log line, metrics and rows."""

import socket
import time
import uuid
from collections.abc import Collection
from datetime import UTC, datetime

from rerail.embed.counters import MAX_NAME
from rerail.guard.healing.failure import Incident
from rerail.guard.masking import masked_json
from rerail.guard.outcome import Outcome
from rerail.guard.wire.encoding import encode
from rerail.proxy.app import Unjudged
from rerail.proxy.service.logs import log_incident
from rerail.proxy.service.metrics import Metrics
from rerail.proxy.settings import Settings
from rerail.proxy.store import Build, Facets, StoredIncident, StoreWriter, Totals
from rerail.proxy.store.records import ERROR, REJECTED, UNGUARDED, cache_facet, load_facet, slot_of
from rerail.report import bucket_of

_DRAFTS_AT_FAILURE = 64  # the weight of an acceptance that is known only as a share


class Recorder:
    def __init__(self, settings: Settings, store: StoreWriter, metrics: Metrics) -> None:
        self._store, self._metrics = store, metrics
        self._keeps_requests = settings.record
        self._replica = settings.replica or f"{socket.gethostname()}:{settings.port}"
        self._builds: dict[str, Build] = {}  # the last of each model

    def record(self, outcome: Outcome, *, keyed: bool) -> None:
        """`keyed` says that the engine wanted a key for this reply, so that its incidents need the token."""
        now = datetime.now(UTC)
        self._metrics.count(outcome)
        facets = self._facets(outcome, now)
        self._store.count(facets, _totals(outcome))
        self._note_build(facets.model, outcome, now)
        for incident in outcome.incidents:
            stored, request = self._stored(incident, outcome, now), None
            log_incident(stored)
            if self._keeps_requests and incident is outcome.incidents[0]:
                request = encode(masked_json(outcome.request.original.body, outcome.route.policy.keys)).decode()
            self._store.add(stored, request, keyed=keyed, context=facets.context)

    def record_unjudged(self, request: Unjudged, served: Collection[str]) -> None:
        """`served` names the upstream's models."""
        was_rejected = request.upstream_error.startswith("status 4") and request.upstream_error != "status 429"
        # Anybody can send made-up names, even without a key. They must not use up the labels.
        model = "" if was_rejected and request.model not in served else self._metrics.model_label(request.model)
        facets = Facets(slot_of(time.time()), model, self._replica)
        if request.unguarded:
            self._metrics.count_unguarded(request.unguarded)
            self._store.count(facets._replace(kind=UNGUARDED, action=request.unguarded), Totals(1))
        if reason := request.upstream_error:
            if not was_rejected:
                self._metrics.upstream_errors.labels(model, reason).inc()
            self._store.count(facets._replace(kind=REJECTED if was_rejected else ERROR, action=reason), Totals(1))

    def _note_build(self, model: str, outcome: Outcome, now: datetime) -> None:
        if engine := outcome.route.upstream.known:
            build = Build(model, self._replica, f"{engine.name} {engine.version}".strip(), engine.checkpoint(model))
            if self._builds.get(model) != build:
                self._builds[model] = build
                self._store.add_build(build, now.timestamp())

    def _facets(self, outcome: Outcome, now: datetime) -> Facets:
        failure, engine = outcome.failure, outcome.route.engine
        return Facets(
            slot=slot_of(now.timestamp()),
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
            upstream=outcome.route.server.root,
            refusal=_refusal(incident, outcome),
        )


def _refusal(incident: Incident, outcome: Outcome) -> str:
    """Says why a failure that was not healed had no retry, or no further one."""
    mode = outcome.route.policy.mode
    if incident.action not in ("stopped", "observed") or incident is not outcome.failure:
        return ""
    if outcome.denied_a_retry:
        return "refused by --retry-share, since retries had used up their share of the traffic"
    if mode != "heal":
        return f"the request was in {mode} mode"
    if incident.retries or incident.action == "observed":
        return ""
    if incident.kind == "runaway":
        return "the answer was whole before the turn ran on"
    if outcome.request.choices > 1:
        return "the request asked for several choices"
    return "none could continue this reply on this engine, within its token limit"


def _totals(outcome: Outcome) -> Totals:
    failure, usage = outcome.failure, outcome.usage
    drafted, accepted = usage.drafted or 0, usage.accepted or 0
    if outcome.draft_acceptance is not None and (failure or not drafted):
        drafted, accepted = _DRAFTS_AT_FAILURE, round(_DRAFTS_AT_FAILURE * outcome.draft_acceptance)
    saved, discarded = (failure.saved_tokens, failure.discarded_tokens) if failure else (0, 0)
    return Totals(1, saved, discarded, drafted, accepted)
