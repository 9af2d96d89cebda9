"""The pages that show incidents and rates. They have no script, and fetch nothing."""

import json
import shlex
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from rerail.guard.engines.engine import Engine
from rerail.guard.healing.failure import NOT_DEGENERATE
from rerail.proxy.dashboard.overview import ALARMING, overview
from rerail.proxy.dashboard.timeline import FEW, timeline
from rerail.proxy.dashboard.view import RANGES, UNNAMED, View
from rerail.proxy.store import Database, StoredIncident, listing, marks, queries
from rerail.report import counted, percent, printable

PAGE = 25  # incidents
_NEWEST = 5
_KINDS = ("loop", "garble", "runaway", "leak", "stray", "empty", "long-reasoning", *NOT_DEGENERATE)

_templates = Environment(
    loader=PackageLoader("rerail.proxy.dashboard"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_templates.filters |= {
    "percent": percent,
    "number": "{:,}".format,
    "counted": counted,
    "shown": partial(printable, keep="\n\t"),
    "name": lambda name: printable(name) if name.strip() else UNNAMED,
    "date": lambda timestamp: datetime.fromtimestamp(timestamp, UTC),
}
_templates.globals |= {"listing": listing, "RANGES": RANGES, "UNNAMED": UNNAMED, "FEW": FEW, "ALARMING": ALARMING}


class NotFoundError(Exception):
    pass


class Status(NamedTuple):
    state: str  # ready, sick or unreachable
    mode: str
    engine: Engine | None
    url: str
    sick_models: list[str]
    store_problem: str


@dataclass(frozen=True)
class Visit:
    """What every page is made from. `origin` is the guard's address as the browser knows it."""

    database: Database
    view: View
    status: Status
    origin: str
    form_key: str

    def render(self, template: str, **values: object) -> str:
        return _templates.get_template(template).render(vars(self) | values, link=self.view.link)


def overview_page(visit: Visit) -> str:
    query = {name: value for name, value in visit.view.query.items() if name in ("range", "model")}
    visit = replace(visit, view=replace(visit.view, query={"range": "24h"} | query))
    database, selection = visit.database, visit.view.selection()
    return visit.render(
        "overview.html",
        model=selection.facets.get("model"),
        overview=overview(database, selection),
        timeline=timeline(database, selection, RANGES[visit.view.query["range"]]),
        incidents=queries.incidents(database, selection, _NEWEST),
        last_traffic=queries.last_traffic(database),
        first_request=_first_request(visit),
    )


def _first_request(visit: Visit) -> str:
    models = visit.status.engine.models if visit.status.engine else ()
    body = {"model": models[0] if models else "MODEL", "messages": [{"role": "user", "content": "Hi"}]}
    return (
        f"curl {shlex.quote(visit.origin)}/v1/chat/completions \\\n"
        '  -H "Authorization: Bearer $API_KEY" -H "Content-Type: application/json" \\\n'
        f"  -d {shlex.quote(json.dumps(body))}"
    )


def incidents_page(visit: Visit) -> str:
    database, selection, skip = visit.database, visit.view.selection(), (visit.view.page - 1) * PAGE
    return visit.render(
        "incidents.html",
        selection=selection,
        incidents=queries.incidents(database, selection, PAGE, skip=skip),
        total=queries.count(database, selection),
        skip=skip,
        models=sorted(model or UNNAMED for model in queries.last_traffic(database)),
        kinds=_KINDS,
    )


def incident_page(visit: Visit) -> str:
    incident = find_incident(visit.database, visit.view, visit.view.query.get("id", ""))
    mark = next((mark for mark in marks.listed(visit.database) if mark.id == incident.id), None)
    return visit.render("incident.html", incident=incident, mark=mark)


def false_alarms_page(visit: Visit) -> str:
    return visit.render("false_alarms.html", marks=marks.listed(visit.database, with_keyed=visit.view.with_keyed))


def problem_page(message: str, home: str) -> str:
    return _templates.get_template("problem.html").render(message=message, home=home, status=None)


def find_incident(database: Database, view: View, id: str) -> StoredIncident:
    """Takes an id or its start. Raises `NotFoundError`."""
    found = queries.incidents(database, queries.Selection(id=id, with_keyed=view.with_keyed), 2, with_requests=True)
    if len(found) != 1 or not id:
        raise NotFoundError("No single incident has this id. It may have expired, or you may need the token to see it.")
    return found[0]
