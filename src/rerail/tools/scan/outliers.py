"""Where failures gather, said only when chance is an unlikely reason."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rerail.report import Rate, percent
from rerail.tools.scan.facets import Facet

_SIGNIFICANCE = 0.05  # for all comparisons together
_FEWEST_FAILURES = 3
_LEAST_RATIO = 1.5  # among millions of replies, every difference is significant


class _Contrast(NamedTuple):
    facet: Facet
    words: str
    inside: Rate
    outside: Rate


def outliers(rates: Mapping[Facet, Mapping[str, Rate]], failures: int) -> list[str]:
    """At most one sentence a facet, the strongest first. Fisher's exact test, with Bonferroni's correction."""
    contrasts = [contrast for facet, by_label in rates.items() for contrast in _contrasts(facet, by_label)]
    marked = [
        c
        for c in contrasts
        if c.inside.failures >= _FEWEST_FAILURES and c.inside.value >= _LEAST_RATIO * c.outside.value
    ]
    sentences: dict[Facet, str] = {}
    for chance, contrast in sorted(((_chance(c), c) for c in marked), key=lambda pair: pair[0]):
        if chance * len(contrasts) <= _SIGNIFICANCE:
            sentences.setdefault(contrast.facet, _sentence(contrast, failures))
    return list(sentences.values())


def _contrasts(facet: Facet, by_label: Mapping[str, Rate]) -> Iterator[_Contrast]:
    total = sum(by_label.values(), Rate(0, 0))
    for words, labels in facet.groups(list(by_label)):
        inside = sum((by_label[label] for label in labels), Rate(0, 0))
        if others := total.replies - inside.replies:
            yield _Contrast(facet, words, inside, Rate(total.failures - inside.failures, others))


def _chance(contrast: _Contrast) -> float:
    from scipy.stats import hypergeom  # a second to load, which a clean scan is spared

    inside, both = contrast.inside, contrast.inside + contrast.outside
    return float(hypergeom.sf(inside.failures - 1, both.replies, both.failures, inside.replies))


def _sentence(contrast: _Contrast, failures: int) -> str:
    _, words, inside, outside = contrast
    how_many = f"All {failures:,}" if inside.failures == failures else f"{inside.failures:,} of the {failures:,}"
    return (
        f"{how_many} are {words}: {percent(inside.value)} of {inside.replies:,} such replies failed, "
        f"against {percent(outside.value)} of {outside.replies:,} others."
    )
