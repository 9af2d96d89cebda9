"""A comparison from end to end."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rerail.tools.coverage.measure import Meter
from rerail.tools.coverage.profile import Gap, Profile, gaps
from rerail.tools.coverage.sample import Pool, Selection
from rerail.tools.coverage.tokens import CountTokens
from rerail.tools.errors import ToolError
from rerail.tools.logs.reading import Logs
from rerail.tools.logs.requests import requests_in
from rerail.tools.logs.source import Source, doubts_about, nothing_read
from rerail.tools.status import Conclusion
from rerail.tools.writing import replacing

_NO_PROMPT = "It has no prompts. If they are in a field of their own, name it with --field prompt=NAME."


@dataclass
class Coverage:
    sources: list[Source]
    traffic: Profile
    calibration: Profile | None = None
    built: Selection | None = None
    shortest: dict[str, int] = field(default_factory=dict)  # by bucket, of the requests whose text is in the logs

    @property
    def conclusion(self) -> Conclusion:
        """Speaks of the set that was given, or else of the one that was built."""
        profile = self.built.profile if self.built and not self.calibration else self.calibration
        return Conclusion(bool(self.gaps_of(profile)), doubts_about(self.sources))

    def gaps_of(self, profile: Profile | None) -> list[Gap]:
        return gaps(profile, self.traffic) if profile else []


def compare(traffic: Logs, calibration: Logs | None, count: CountTokens, budget: int | None) -> Coverage:
    """Profiles the traffic and the calibration set. With a budget of tokens, it draws a set from the traffic too."""
    meter, pool = Meter(count), Pool(budget) if budget else None
    given = _profile(calibration, meter, "calibration request", with_answers=True) if calibration else None
    real = _profile(traffic, meter, "request of the traffic", pool=pool)
    sources = [source for logs in (calibration, traffic) if logs for source in logs.sources.values()]
    coverage = Coverage(sources, real, given)
    if pool:
        coverage.shortest = {bucket: candidate.measure.tokens for bucket, candidate in pool.shortest.items()}
        coverage.built = Selection(pool, real, meter)
        if not coverage.shortest:
            raise ToolError("The traffic has lengths but not the text of its prompts, so no set can be drawn from it.")
        if not coverage.built.requests:
            least = min(coverage.shortest.values())
            raise ToolError(f"No request fits in {budget:,} tokens: the shortest has {least:,}. Raise --tokens.")
    return coverage


def _profile(logs: Logs, meter: Meter, what: str, *, with_answers: bool = False, pool: Pool | None = None) -> Profile:
    profile = Profile()
    for request, logged_tokens in requests_in(logs, with_answers=with_answers):
        measure = meter.measure(request)
        if measure.tokens or logged_tokens:
            profile.add(measure, logged_tokens)
        if pool:
            pool.offer(request, measure)
    if not profile.requests:
        raise nothing_read(what, list(logs.sources.values()), _NO_PROMPT)
    return profile


def write(selection: Selection, path: Path) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.Encoder().encode_lines(selection.requests))
