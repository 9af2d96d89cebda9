"""Finds the groups of replies that fail more often than chance would explain.

A group is named only if it has three failures or more, at 1.5 times the rate of the other replies, and Fisher's exact
test gives p ≤ 0.05 after Bonferroni's correction for every comparison that was made.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rerail.report import Rate, percent
from rerail.report.rates import ALPHA, fisher_test
from rerail.tools.scan.facets import Facet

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
    chances = {
        contrast: fisher_test(contrast.inside, contrast.outside)
        for contrast in contrasts
        if contrast.inside.failures >= _FEWEST_FAILURES
        and contrast.inside.value >= _LEAST_RATIO * contrast.outside.value
    }
    sentences: dict[Facet, str] = {}
    for contrast in sorted(chances, key=chances.__getitem__):
        if chances[contrast] * len(contrasts) <= ALPHA:
            sentences.setdefault(contrast.facet, _sentence(contrast, failures))
    return list(sentences.values())


def _contrasts(facet: Facet, by_label: Mapping[str, Rate]) -> Iterator[_Contrast]:
    total = sum(by_label.values(), Rate())
    for words, labels in facet.groups(list(by_label)):
        inside = sum((by_label[label] for label in labels), Rate())
        if others := total.replies - inside.replies:
            yield _Contrast(facet, words, inside, Rate(total.failures - inside.failures, others))


def _sentence(contrast: _Contrast, failures: int) -> str:
    _, words, inside, outside = contrast
    how_many = f"All {failures:,}" if inside.failures == failures else f"{inside.failures:,} of the {failures:,}"
    return (
        f"{how_many} failures are {words}: {percent(inside.value)} of {inside.replies:,} such replies failed, "
        f"against {percent(outside.value)} of {outside.replies:,} others."
    )
