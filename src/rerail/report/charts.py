"""Charts as inline SVG. Each stands beside its table, one band to a row, so it needs no labels of its own."""

from typing import Any

from rerail.report.document import IntervalChart, RateChart, ShareChart

_WIDTH, _ROW = 340, 32  # a row is as high as in page.css
_COLOURS = ["#3b82c4", "#e08a2e", "#5a9e6f", "#9270c0"]
_AXIS = {"orient": "top", "format": "~%", "tickCount": 4, "title": None, "domain": False, "ticks": False}
_ZERO_STANDS_OUT = {"condition": {"test": "datum.value === 0", "value": 1}, "value": 0.2}
_CONFIG = {
    "font": "sans-serif",
    "view": {"stroke": None},
    "axis": {"labelColor": "currentColor", "gridColor": "currentColor", "gridOpacity": 0.2, "labelPadding": 8},
    "legend": {"labelColor": "currentColor", "orient": "bottom", "title": None, "offset": 8},
}


def as_svg(chart: RateChart | ShareChart | IntervalChart) -> str:
    import vl_convert  # starts a JavaScript engine

    rows = len(chart.table.rows)
    spec = _shares(chart) if isinstance(chart, ShareChart) else _intervals(chart)
    spec["encoding"]["y"] = {"field": "row", "type": "ordinal", "axis": None}
    legend = _ROW if isinstance(chart, ShareChart) else 0
    frame = {
        "width": _WIDTH,
        "height": _ROW * rows,
        "autosize": "none",
        "padding": {"top": _ROW, "left": 16, "right": 20, "bottom": legend},
        "background": None,
        "config": _CONFIG,
    }
    return vl_convert.vegalite_to_svg(spec | frame, allowed_base_urls=[]) if rows else ""


def _intervals(chart: RateChart | IntervalChart) -> dict[str, Any]:
    if isinstance(chart, RateChart):
        spans, axis = [(r.value, r.low, r.high, chart.alarming and r.failures > 0) for r in chart.rates.values()], _AXIS
    else:
        spans, axis = list(chart.spans), _AXIS | {"gridOpacity": _ZERO_STANDS_OUT}
    values = [dict(zip(("rate", "low", "high", "bad"), span, strict=True), row=row) for row, span in enumerate(spans)]
    interval = {"x": {"field": "low", "type": "quantitative", "axis": axis}, "x2": {"field": "high"}}
    point = {"x": {"field": "rate", "type": "quantitative"}}
    return {
        "data": {"values": values},
        "encoding": {"color": {"condition": {"test": "datum.bad", "value": "#d9534f"}, "value": "#8a94a3"}},
        "layer": [
            {"mark": {"type": "rule", "strokeWidth": 6, "strokeCap": "round", "opacity": 0.35}, "encoding": interval},
            {"mark": {"type": "circle", "size": 90, "opacity": 1}, "encoding": point},
        ],
    }


def _shares(chart: ShareChart) -> dict[str, Any]:
    values = [
        {"row": row, "series": series, "share": share}
        for row, shares in enumerate(chart.shares.values())
        for series, share in zip(chart.series, shares, strict=True)
    ]
    return {
        "data": {"values": values},
        "mark": {"type": "bar", "cornerRadiusEnd": 2},
        "encoding": {
            "x": {"field": "share", "type": "quantitative", "axis": _AXIS, "scale": {"domain": [0, 1]}},
            "yOffset": {"field": "series", "sort": list(chart.series)},
            "color": {"field": "series", "scale": {"domain": list(chart.series), "range": _COLOURS}},
        },
    }
