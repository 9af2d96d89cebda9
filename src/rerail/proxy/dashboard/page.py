"""Fills the templates."""

from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from rerail.proxy.dashboard.overview import overview
from rerail.proxy.store import Database, StoredIncident, listing, queries
from rerail.report import percent, printable

RANGES = {"1h": 300, "24h": 1_800, "7d": 10_800, "30d": 86_400}  # and the seconds in each bar
_NEWEST = 25

_templates = Environment(loader=PackageLoader("rerail.proxy.dashboard"), autoescape=True, undefined=StrictUndefined)
_templates.filters |= {"percent": percent, "number": "{:,}".format, "shown": partial(printable, keep="\n\t")}
_templates.globals |= {"listing": listing, "ranges": RANGES}


def overview_page(database: Database, span: str, model: str | None, **status: object) -> str:
    selection = queries.Selection(queries.moment(span), model, step=RANGES[span])
    return _templates.get_template("overview.html").render(
        overview=overview(database, selection),
        incidents=queries.incidents(database, selection, _NEWEST),
        span=span,
        model=model,
        **status,
    )


def incident_page(incident: StoredIncident, **status: object) -> str:
    return _templates.get_template("incident.html").render(incident=incident, **status)
