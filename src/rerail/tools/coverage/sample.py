"""Draws a calibration set from traffic in one pass, with memory in proportion to the budget.

It takes one request of each length that matters, and then fills each length to its share of the traffic's tokens. It
prefers requests that bring the scripts and the content nearer to the traffic's. No request is cut or taken twice. Two
turns of one session are taken only if a length would otherwise have none, so a few sessions may not fill the budget.
"""

import heapq
from collections import deque
from typing import NamedTuple

from rerail.guard.wire.events import Json
from rerail.report import BUCKETS, bucket_of
from rerail.tools.coverage.measure import Measure, Meter
from rerail.tools.coverage.profile import Profile, buckets_that_matter
from rerail.tools.logs.requests import ready_to_send

_FEWEST_KEPT = 32  # requests of each length, to choose among
_COMPARED = 8  # for each further request of the set


class Candidate(NamedTuple):
    measure: Measure
    request: Json


class Pool:
    """Of each length, the requests with the highest fingerprints: a fair sample, without duplicates, in any order."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.shortest: dict[str, Candidate] = {}
        self._heaps: dict[str, list[int]] = {bucket: [] for bucket in BUCKETS}
        self._tokens = dict.fromkeys(BUCKETS, 0)
        self._kept: dict[int, Candidate] = {}

    def offer(self, request: Json, measure: Measure) -> None:
        if not request["messages"] or not measure.tokens or (fingerprint := measure.prefixes[-1]) in self._kept:
            return
        bucket, candidate = bucket_of(measure.tokens), Candidate(measure, request)
        if measure.tokens < self.shortest.setdefault(bucket, candidate).measure.tokens:
            self.shortest[bucket] = candidate
        heap = self._heaps[bucket]
        heapq.heappush(heap, fingerprint)
        self._kept[fingerprint] = candidate
        self._tokens[bucket] += measure.tokens
        while len(heap) > _FEWEST_KEPT and self._tokens[bucket] > 3 * self.budget:
            self._tokens[bucket] -= self._kept.pop(heapq.heappop(heap)).measure.tokens

    def candidates(self) -> dict[str, list[Candidate]]:
        kept = {bucket: [self._kept[key] for key in sorted(heap)] for bucket, heap in self._heaps.items() if heap}
        return {bucket: [self.shortest[bucket], *found] for bucket, found in kept.items()}


class Selection:
    """First one request of each length that matters, then more of each up to its share of the traffic's tokens."""

    def __init__(self, pool: Pool, traffic: Profile, meter: Meter) -> None:
        self.requests: list[Json] = []
        self.profile = Profile()
        self._meter, self._left = meter, pool.budget
        self._target = [tokens / (sum(traffic.mix) or 1) for tokens in traffic.mix]
        self._taken: set[int] = set()  # fingerprints, before masking and after
        self._prefixes: set[int] = set()
        candidates = pool.candidates()
        needed = [bucket for bucket in buckets_that_matter(traffic) if bucket in candidates]
        self._take_one_of_each({bucket: candidates[bucket] for bucket in needed})
        weights = {bucket: traffic.tokens[bucket] + 1 for bucket in candidates}
        for bucket in reversed(candidates):  # what the long ones cannot use passes to the shorter
            rest = self._left + sum(self.profile.tokens[other] for other in weights)
            self._fill(bucket, candidates[bucket], quota=rest * weights[bucket] / sum(weights.values()))
            del weights[bucket]

    def _take_one_of_each(self, candidates: dict[str, list[Candidate]]) -> None:
        least = {bucket: min(c.measure.tokens for c in found) for bucket, found in candidates.items()}
        while sum(least.values()) > self._left:
            least.popitem()
        while least:
            bucket, _ = least.popitem()
            room = self._left - sum(least.values())
            for candidate in sorted(candidates[bucket], key=lambda c: (not self._is_new(c), self._distance(c))):
                if candidate.measure.tokens <= room and self._take(candidate, bucket):
                    break

    def _fill(self, bucket: str, candidates: list[Candidate], quota: float) -> None:
        queue = deque(candidates)
        while queue:
            room = min(self._left, quota - self.profile.tokens[bucket])
            drawn = [queue.pop() for _ in range(min(_COMPARED, len(queue)))]
            if usable := sorted((c for c in drawn if c.measure.tokens <= room and self._is_new(c)), key=self._distance):
                self._take(usable[0], bucket)
                queue.extendleft(usable[1:])

    def _is_new(self, candidate: Candidate) -> bool:
        """Whether it is no earlier or later turn of a request in the set, to which it would add little."""
        prefixes = candidate.measure.prefixes
        return prefixes[-1] not in self._prefixes and self._taken.isdisjoint(prefixes)

    def _distance(self, candidate: Candidate) -> float:
        """How far the scripts and contents would be from the traffic's."""
        mix = [mine + more for mine, more in zip(self.profile.mix, candidate.measure.mix, strict=True)]
        total = sum(mix)
        return sum(abs(tokens / total - share) for tokens, share in zip(mix, self._target, strict=True))

    def _take(self, candidate: Candidate, bucket: str) -> bool:
        """Adds it to the set if it still fits once it is masked, which changes lengths and makes duplicates."""
        request = ready_to_send(candidate.request)
        final = self._meter.measure(request)
        if final.tokens > self._left or bucket_of(final.tokens) != bucket or final.prefixes[-1] in self._taken:
            return False
        self.requests.append(request)
        self.profile.add(final)
        self._left -= final.tokens
        self._taken |= {candidate.measure.prefixes[-1], final.prefixes[-1]}
        self._prefixes.update(candidate.measure.prefixes)
        return True
