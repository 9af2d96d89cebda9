"""Charts as inline SVG. Each row of a table has its own bar, so that a bar stays with its label at any width."""

import math
from collections.abc import Sequence

from rerail.report.document import Table

_MARGIN = 3  # percent of the width on each side, so that a dot at an end is whole


def scale(table: Table) -> tuple[float, float]:
    """The round values at the two ends of a table's bars. Zero is always between them."""
    if table.shares:
        return 0, 1
    low, high = min(0, *(span[1] for span in table.spans)), max(0, *(span[2] for span in table.spans))
    if low == high:
        return 0, 1
    step = 10 ** math.floor(math.log10(high - low)) / 2
    return math.floor(round(low / step, 6)) * step, math.ceil(round(high / step, 6)) * step


def bars(table: Table) -> list[str]:
    """One for each row."""
    if table.shares:
        return [_shares(shares) for shares in table.shares]
    ends = scale(table)
    return [_interval(span, *ends) for span in table.spans]


def _interval(span: tuple[float, float, float, bool], left: float, right: float) -> str:
    zero, value, low, high = (_MARGIN + (100 - 2 * _MARGIN) * (x - left) / (right - left) for x in (0, *span[:3]))
    return (
        f'<svg height="16" class="{"alarming" if span[3] else "calm"}" aria-hidden="true">'
        f'<rect x="{zero:.1f}%" width="1" height="16" class="zero"/>'
        f'<rect x="{low:.1f}%" y="5" width="{high - low:.1f}%" height="6" rx="3" opacity="0.35"/>'
        f'<circle cx="{value:.1f}%" cy="8" r="5"/></svg>'
    )


def _shares(shares: Sequence[float]) -> str:
    rects = "".join(
        f'<rect y="{9 * series}" width="{share:.1%}" height="8" rx="2" class="series-{series % 4}"/>'
        for series, share in enumerate(shares)
    )
    return f'<svg height="{9 * len(shares)}" aria-hidden="true">{rects}</svg>'
