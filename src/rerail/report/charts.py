"""Charts as inline SVG. Each row of a table has its own bar, so that a bar stays with its label at any width."""

import math
from collections.abc import Sequence

from rerail.report.document import Plot, Table

_MARGIN = 3  # percent of the width on each side, so that a dot at an end is whole
_PLOT_HEIGHT, _PLOT_MARGIN = 240, 24  # pixels
_DECADES = 3  # of a plot, on each side of its limit; a point beyond them stands at the edge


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


def plot(figures: Plot, labels: Sequence[str]) -> str:
    """`labels` name the rows, and are escaped already."""

    def y(value: float) -> float:
        decades = min(math.log10(max(value / figures.limit, 10**-_DECADES)), _DECADES)
        return _PLOT_HEIGHT / 2 - decades / _DECADES * (_PLOT_HEIGHT / 2 - _PLOT_MARGIN)

    parts = []
    for decade in range(-_DECADES, _DECADES + 1):
        value = figures.limit * 10**decade
        parts.append(
            f'<rect x="8%" y="{y(value):.0f}" width="92%" height="1" class="{"grid" if decade else "limit"}"/>'
        )
        parts.append(f'<text x="7%" y="{y(value) + 4:.0f}" text-anchor="end">{value:g}</text>')
    width = 92 / len(labels)  # in percent
    for row, (label, points) in enumerate(zip(labels, figures.points, strict=True)):
        middle = 8 + width * (row + 0.5)
        parts.append(f'<text x="{middle:.1f}%" y="{_PLOT_HEIGHT - 2}" text-anchor="middle">{label}</text>')
        for series, point in enumerate(points):
            x = middle + width * (series - (len(points) - 1) / 2) / 8
            if point is not None:
                parts.append(f'<circle cx="{x:.1f}%" cy="{y(point):.0f}" r="5" class="series-{series % 4}"/>')
    return f'<svg height="{_PLOT_HEIGHT}" class="plot" aria-hidden="true">{"".join(parts)}</svg>'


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
