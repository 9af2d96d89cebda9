"""Charts as inline SVG. Each stands beside its table, one band to a row, so it needs no labels of its own."""

from typing import Any

from rerail.report.document import Table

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


def as_svg(table: Table) -> str:
    import vl_convert  # starts a JavaScript engine

    spec = _shares(table) if table.shares else _intervals(table)
    spec["encoding"]["y"] = {"field": "row", "type": "ordinal", "axis": None}
    frame = {
        "width": _WIDTH,
        "height": _ROW * len(table.rows),
        "autosize": "none",
        "padding": {"top": _ROW, "left": 16, "right": 20, "bottom": _ROW if table.shares else 0},  # for the legend
        "background": None,
        "config": _CONFIG,
    }
    return vl_convert.vegalite_to_svg(spec | frame, allowed_base_urls=[])


def _intervals(table: Table) -> dict[str, Any]:
    fields, axis = ("rate", "low", "high", "bad"), _AXIS | {"gridOpacity": _ZERO_STANDS_OUT}
    values = [dict(zip(fields, span, strict=True), row=row) for row, span in enumerate(table.spans)]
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


def _shares(table: Table) -> dict[str, Any]:
    names = list(table.columns[1:])
    values = [
        {"row": row, "series": series, "share": share}
        for row, shares in enumerate(table.shares)
        for series, share in zip(names, shares, strict=True)
    ]
    return {
        "data": {"values": values},
        "mark": {"type": "bar", "cornerRadiusEnd": 2},
        "encoding": {
            "x": {"field": "share", "type": "quantitative", "axis": _AXIS, "scale": {"domain": [0, 1]}},
            "yOffset": {"field": "series", "sort": names},
            "color": {"field": "series", "scale": {"domain": names, "range": _COLOURS}},
        },
    }
