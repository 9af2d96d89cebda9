from contextlib import closing
from typing import Annotated, Literal, TypeVar

import typer

from rerail.cli.errors import give_up
from rerail.cli.output import FormatOption, OutputOption, emit, protect

Kind = Literal[
    "loop", "garble", "runaway", "leak", "stray", "empty", "long-reasoning", "repeated-call", "invalid-call", "suspect"
]
Action = Literal["observed", "cleaned", "stopped", "healed"]
T = TypeVar("T")


def incidents(
    id: Annotated[
        str | None, typer.Argument(help="The incident to show or mark. The start of its id is enough.")
    ] = None,
    db: Annotated[
        str | None,
        typer.Option(envvar="RERAIL_DB", help="The guard's database.", show_default="SQLite in your data folder"),
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="List incidents since this time: a span such as 24h or 7d, or a date.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="List incidents until this time, given as for --since.")] = None,
    model: Annotated[str | None, typer.Option(help="List only this model's incidents.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="List only this kind.", case_sensitive=False)] = None,
    action: Annotated[
        Action | None, typer.Option(help="List only incidents with this action.", case_sensitive=False)
    ] = None,
    search: Annotated[str, typer.Option(help="Search the incidents' excerpts, reasons and ids.", metavar="TEXT")] = "",
    failures: Annotated[
        bool, typer.Option("--failures", help="List only incidents that count in the failure rate.")
    ] = False,
    limit: Annotated[int, typer.Option(min=0, help="List the newest N incidents, or all for 0.", metavar="N")] = 50,
    false_alarm: Annotated[
        bool,
        typer.Option("--false-alarm", help="Mark the incident as a false alarm, so that guards let its pattern pass."),
    ] = False,
    unmark: Annotated[bool, typer.Option("--unmark", help="Remove the incident's false-alarm mark.")] = False,
    false_alarms: Annotated[
        bool, typer.Option("--false-alarms", help="List the incidents that are marked as false alarms.")
    ] = False,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """List, show and export what the guard has recorded, and mark its false alarms.

    The exit status is 1 if it lists, shows or exports any incident.
    """
    from rerail.proxy.store import Database, StoreError, listing, marks, queries

    if false_alarm + unmark + false_alarms > 1 or (false_alarms and id) or ((false_alarm or unmark) and not id):
        give_up("Give an id with either --false-alarm or --unmark, or give --false-alarms alone to list the marks.")
    chosen = {"model": model, "kind": kind, "action": action}
    try:
        with closing(Database(db)) as database:
            protect([database.file], [output])
            if database.file and not database.file.exists() and db:
                give_up(f"There is no database at {database.name}. Give the --db that the guard was given.")
            selection = queries.Selection(
                since=queries.moment(since) if since else 0,
                until=queries.moment(until) if until else None,
                facets={name: value for name, value in chosen.items() if value is not None},
                search=search,
                id=id,
                only="failures" if failures else None,
            )
            if false_alarms:
                emit(listing.marks_as_report(marks.listed(database)), format, output)
            elif id and unmark:
                mark = _the_one([mark for mark in marks.listed(database) if mark.id.startswith(id)], "false alarm", id)
                marks.remove(database, mark.id)
                typer.echo(f"{mark.id[:8]} is no longer marked as a false alarm.")
            elif id and false_alarm:
                incident = _the_one(queries.incidents(database, selection, 2), "incident", id)
                marks.add(database, incident.id)
                made = [mark for mark in marks.listed(database) if mark.id == incident.id]
                emit(listing.marks_as_report(made), format, output)
            elif id:
                incident = _the_one(queries.incidents(database, selection, 2, with_requests=True), "incident", id)
                emit(listing.as_detail(incident, database), format, output)
                raise typer.Exit(1)
            else:
                found = queries.incidents(database, selection, limit or None, with_requests=True)
                emit(listing.as_report(found, queries.count(database, selection)), format, output)
                raise typer.Exit(1 if found else 0)
    except (StoreError, ValueError) as error:
        give_up(str(error))


def _the_one(found: list[T], what: str, id: str) -> T:
    if len(found) != 1:
        give_up(f"Several ids begin with {id!r}. Give more of it." if found else f"No {what} has the id {id!r}.")
    return found[0]
