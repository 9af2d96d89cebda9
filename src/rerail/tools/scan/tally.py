"""What a scan has found so far. Only its findings grow with the input."""

from collections import Counter, defaultdict
from datetime import datetime

import msgspec

from rerail.guard.detection import KINDS
from rerail.guard.masking import masked
from rerail.report import Rate
from rerail.tools.logs.judge import Stray, Verdict
from rerail.tools.logs.reply import Failure, Reply
from rerail.tools.logs.source import GAPS, Source, doubts_about
from rerail.tools.scan.facets import FACETS, LENGTH, TIME, Facet, coarsened
from rerail.tools.status import Conclusion

MOST_EXCERPTS, MOST_STRAYS = 10_000, 1_000


class Finding(Failure, frozen=True, kw_only=True, gc=False):
    """A failure, with what the log says of its reply."""

    source: str
    id: str | int | None
    sample: str | int | None
    model: str | None
    time: datetime | None
    turn: int | None
    prompt_tokens: int | None
    prompt_tokens_estimated: bool
    cached_tokens: int | None
    truncated: bool | None


class Tally:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.findings: list[Finding] = []
        self.incidents = 0  # they are failures all, so they stay out of the rates
        self.overall = Rate()
        self.token_limit = Rate()  # of the replies whose log says how they ended
        self.failed_at_token_limit = 0
        self.estimated_lengths = self.wasted_tokens = 0
        self.odd_time = ""  # the first, and where it is
        self.strays: list[tuple[str, Stray]] = []
        self.stray_kinds: Counter[str] = Counter()
        self.strays_by_length = defaultdict[str, Rate](Rate)
        self._kinds: Counter[str] = Counter()
        self._facets = {facet: defaultdict[str, Rate](Rate) for facet in FACETS}

    def add(self, reply: Reply, verdict: Verdict) -> None:
        if recorded := reply.recorded:
            self.incidents += 1
            texts = {name: masked(getattr(recorded, name)) for name in ("reason", "before", "after")}
            self._add_finding(reply, msgspec.structs.replace(recorded, **texts))
            return
        failed = bool(verdict.failures)
        for failure in verdict.failures:
            self._add_finding(reply, failure)
        self._kinds.update({failure.kind for failure in verdict.failures})
        self.overall += Rate(failed, 1)
        for facet, rates in self._facets.items():
            if label := facet.label(reply):
                rates[label] += Rate(failed, 1)
        if reply.truncated is not None:
            self.token_limit += Rate(reply.truncated, 1)
            self.failed_at_token_limit += failed and reply.truncated
        self.estimated_lengths += _is_estimated(reply)
        if reply.odd_time and not self.odd_time:
            self.odd_time = f"{reply.odd_time!r} at {reply.source}:{reply.line}"
        if not failed and (length := LENGTH.label(reply)):
            self.strays_by_length[length] += Rate(verdict.stray is not None, 1)
        if verdict.stray:
            self.stray_kinds[verdict.stray.kind] += 1
            if len(self.strays) < MOST_STRAYS:
                self.strays.append((reply.source, verdict.stray))

    @property
    def replies(self) -> int:
        return self.overall.replies + self.incidents

    @property
    def conclusion(self) -> Conclusion:
        found = bool(self.findings) or any(source.stretches for source in self.sources)
        return Conclusion(found, doubts_about(self.sources, GAPS))

    @property
    def by_kind(self) -> dict[str, Rate]:
        kinds = [*KINDS, *sorted(self._kinds.keys() - KINDS)] if self.overall.replies else []
        return {kind: Rate(self._kinds[kind], self.overall.replies) for kind in kinds}

    @property
    def by_facet(self) -> dict[Facet, dict[str, Rate]]:
        facets = self._facets | {TIME: coarsened(self._facets[TIME])}
        return {facet: facet.sorted(rates) for facet, rates in facets.items()}

    def _add_finding(self, reply: Reply, failure: Failure) -> None:
        fields = msgspec.structs.asdict(failure)
        if len(self.findings) >= MOST_EXCERPTS:
            fields |= {"before": "", "after": ""}
        finding = Finding(
            source=reply.source,
            id=reply.id,
            sample=reply.sample,
            model=reply.model or None,
            time=reply.time,
            turn=reply.context.turn,
            prompt_tokens=reply.prompt_tokens,
            prompt_tokens_estimated=_is_estimated(reply),
            cached_tokens=reply.usage.cached,
            truncated=reply.truncated,
            **fields,
        )
        self.findings.append(finding)
        self.wasted_tokens += failure.wasted_tokens


def _is_estimated(reply: Reply) -> bool:
    return bool(reply.prompt_tokens and not reply.usage.prompt)
