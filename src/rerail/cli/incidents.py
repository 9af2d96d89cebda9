from typing import Annotated, Literal

import typer

from rerail.cli.errors import give_up
from rerail.cli.output import FormatOption, OutputOption, emit, protect

Kind = Literal[
    "loop", "garble", "runaway", "leak", "empty", "long-reasoning", "repeated-call", "invalid-call", "suspect"
]


def incidents(
    id: Annotated[str | None, typer.Argument(help="Show this one. The start of its id is enough.")] = None,
    db: Annotated[
        str | None,
        typer.Option(envvar="RERAIL_DB", help="The guard's database.", show_default="SQLite in your data folder"),
    ] = None,
    since: Annotated[str | None, typer.Option(help="A span such as 24h or 7d, or a date.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model's.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="Only this kind.", case_sensitive=False)] = None,
    limit: Annotated[int, typer.Option(min=0, help="The newest N, or 0 for all.", metavar="N")] = 50,
    format: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """List, show and export what the guard has recorded."""
    from rerail.proxy.store import Database, StoreError, listing, queries

    try:
        database = Database(db)
        protect([database.file], [output])
        if database.file and not database.file.exists() and db:
            give_up(f"There is no database at {database.name}. Give the --db that the guard was given.")
        selection = queries.Selection(queries.moment(since) if since else 0, model, kind, id)
        found = queries.incidents(database, selection, limit + 1 if limit else None, with_requests=True)
        database.close()
    except (StoreError, ValueError) as error:
        give_up(str(error))
    if id and len(found) != 1:
        give_up(f"Several ids begin with {id!r}. Give more of it." if found else f"No incident has the id {id!r}.")
    listed = found[: limit or None]
    emit(listing.as_detail(found[0]) if id else listing.as_report(listed, cut_short=listed != found), format, output)
    raise typer.Exit(1 if found else 0)
