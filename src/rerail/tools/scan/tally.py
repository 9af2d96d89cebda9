"""What a scan has found so far. Only its findings grow with the input."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from rerail.guard.detection import KINDS
from rerail.guard.masking import masked
from rerail.report import Rate
from rerail.tools.logs.judge import Stray, Verdict
from rerail.tools.logs.reply import Failure, Reply
from rerail.tools.logs.source import Source
from rerail.tools.scan.facets import FACETS, LENGTH, TIME, Facet, coarsened

MOST_EXCERPTS, MOST_STRAYS = 10_000, 1_000


class Finding(msgspec.Struct, gc=False):
    source: str
    line: int
    id: str | int | None
    channel: str
    kind: str
    onset: int
    reason: str
    before: str
    after: str
    model: str | None
    time: datetime | None
    turn: int | None
    prompt_tokens: int | None
    prompt_tokens_estimated: bool
    cached_tokens: int | None
    truncated: bool | None
    wasted_tokens: int


@dataclass
class Counts:
    replies: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)

    def add(self, label: str | None, failed: bool) -> None:
        if label is not None:
            self.replies[label] += 1
            self.failures[label] += failed

    @property
    def rates(self) -> dict[str, Rate]:
        return {label: Rate(self.failures[label], replies) for label, replies in self.replies.items()}


class Tally:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.findings: list[Finding] = []
        self.incidents = 0  # they are failures all, so they stay out of the rates
        self.overall = Rate(0, 0)
        self.token_limit = Rate(0, 0)  # of the replies whose log says how they ended
        self.failed_at_token_limit = 0
        self.estimated_lengths = 0
        self.odd_time = ""  # the first, and where it is
        self.strays: list[tuple[str, Stray]] = []
        self.stray_kinds: Counter[str] = Counter()
        self.strays_by_length = Counts()
        self._kinds: Counter[str] = Counter()
        self._facets = {facet: Counts() for facet in FACETS}

    def add(self, reply: Reply, verdict: Verdict) -> None:
        if recorded := reply.recorded:
            self.incidents += 1
            texts = {name: masked(getattr(recorded, name)) for name in ("reason", "before", "after")}
            self._note(reply, msgspec.structs.replace(recorded, **texts))
            return
        failed = bool(verdict.failures)
        for failure in verdict.failures:
            self._note(reply, failure)
        self._kinds.update({failure.kind for failure in verdict.failures})
        self.overall += Rate(failed, 1)
        for facet, counts in self._facets.items():
            counts.add(facet.label(reply), failed)
        if reply.truncated is not None:
            self.token_limit += Rate(reply.truncated, 1)
            self.failed_at_token_limit += failed and reply.truncated
        self.estimated_lengths += _is_estimated(reply)
        if reply.odd_time and not self.odd_time:
            self.odd_time = f"{reply.odd_time!r} at {reply.source}:{reply.line}"
        if not failed:
            self.strays_by_length.add(LENGTH.label(reply), verdict.stray is not None)
        if verdict.stray:
            self.stray_kinds[verdict.stray.kind] += 1
            if len(self.strays) < MOST_STRAYS:
                self.strays.append((reply.source, verdict.stray))

    @property
    def replies(self) -> int:
        return self.overall.replies + self.incidents

    @property
    def by_kind(self) -> dict[str, Rate]:
        return {kind: Rate(self._kinds[kind], self.overall.replies) for kind in KINDS if self.overall.replies}

    @property
    def by_facet(self) -> dict[Facet, dict[str, Rate]]:
        return {
            facet: facet.sorted(coarsened(counts.rates) if facet is TIME else counts.rates)
            for facet, counts in self._facets.items()
        }

    def _note(self, reply: Reply, failure: Failure) -> None:
        fields = msgspec.structs.asdict(failure)
        if len(self.findings) >= MOST_EXCERPTS:
            fields |= {"before": "", "after": ""}
        finding = Finding(
            source=reply.source,
            id=reply.id,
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


def _is_estimated(reply: Reply) -> bool:
    return bool(reply.prompt_tokens and not reply.usage.prompt)
