"""The pages that show incidents and rates. They have no script, and fetch nothing."""

import shlex
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from rerail.guard.engines.engine import Engine
from rerail.proxy.dashboard.overview import overview
from rerail.proxy.store import Database, StoredIncident, listing, queries
from rerail.report import percent, printable

RANGES = {"1h": 300, "24h": 1_800, "7d": 10_800, "30d": 86_400}  # and the seconds in each bar
_NEWEST = 25

_templates = Environment(loader=PackageLoader("rerail.proxy.dashboard"), autoescape=True, undefined=StrictUndefined)
_templates.filters |= {"percent": percent, "number": "{:,}".format, "shown": partial(printable, keep="\n\t")}
_templates.globals |= {"listing": listing, "ranges": RANGES, "shell_quote": shlex.quote}


class Status(NamedTuple):
    state: str  # ready, sick or unreachable
    mode: str
    upstream: Engine | None
    store_problem: str


def overview_page(database: Database, selection: queries.Selection, span: str, status: Status, base_url: str) -> str:
    return _templates.get_template("overview.html").render(
        overview=overview(database, selection),
        incidents=queries.incidents(database, selection, _NEWEST),
        span=span,
        model=selection.model,
        status=status,
        base_url=base_url,
    )


def incident_page(incident: StoredIncident, status: Status) -> str:
    return _templates.get_template("incident.html").render(incident=incident, status=status)
