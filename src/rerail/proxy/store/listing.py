"""Incidents as a report."""

import msgspec

from rerail.proxy.store.records import StoredIncident
from rerail.report import Block, Excerpt, Report, Sentence, Table, counted, percent


def as_report(incidents: list[StoredIncident], *, cut_short: bool) -> Report:
    blocks: list[Block] = [Sentence("No incident is recorded for this selection.", "good")]
    if incidents:
        rows: list[list[str | int | None]] = [
            [i.id[:8], f"{i.time:%Y-%m-%d %H:%M:%S}", i.kind, i.action, i.model, i.prompt_tokens] for i in incidents
        ]
        more = " There are more: raise --limit, or give 0 for all." if cut_short else ""
        blocks = [
            Table(["Id", "Time (UTC)", "Kind", "Action", "Model", "Context"], rows),
            Sentence(f"{counted(len(incidents), 'incident')}.{more} To see one: rerail incidents ID", "note"),
        ]
    return Report("Incidents", blocks, {"incidents": msgspec.to_builtins(incidents)})


def as_detail(incident: StoredIncident) -> Report:
    title = f"{incident.kind.capitalize()} in {incident.channel}, {incident.action}"
    blocks: list[Block] = [
        Excerpt(title, incident.reason, incident.before, incident.after),
        Table(["Attempt", "Outcome"], attempts(incident)),
        Table(["Fact", "Value"], list(facts(incident).items())),
        *(Sentence(hint, "note") for hint in (*hints(incident), next_step(incident))),
    ]
    return Report(f"Incident {incident.id}", blocks, {"incidents": [msgspec.to_builtins(incident)]})


def attempts(incident: StoredIncident) -> list[tuple[str, str]]:
    tried = [("as requested", incident.kind), *((retry, "failed") for retry in incident.retries)]
    if incident.action == "healed":
        tried[-1] = tried[-1][0], "healed"
    return tried


def facts(incident: StoredIncident) -> dict[str, str]:
    def tokens(count: int | None) -> str:
        return "unknown" if count is None else counted(count, "token")

    now, usual = incident.draft_acceptance, incident.usual_draft_acceptance
    known = {
        "Time": f"{incident.time:%Y-%m-%d %H:%M:%S} UTC",
        "Model": incident.model,
        "API": incident.api,
        "Replica": incident.replica,
        "Engine": f"{incident.engine} {incident.engine_version}".strip(),
        "Request id": incident.request_id,
        "Prompt": tokens(incident.prompt_tokens),
        "Cached": tokens(incident.cached_tokens),
        "Requests at once": str(incident.concurrent),
        "Onset": f"character {incident.onset:,}",
        "Discarded": tokens(incident.discarded_tokens),
        "Draft acceptance": "" if now is None else percent(now) + (f", usually {percent(usual)}" if usual else ""),
    }
    return {name: value for name, value in known.items() if value}


def hints(incident: StoredIncident) -> list[str]:
    found = [incident.advice] if incident.advice else []
    if incident.degenerate_history:
        found.append("The history held degenerate text too, which --clean-history takes out.")
    return found


def next_step(incident: StoredIncident) -> str:
    if not incident.request:
        return "To find the cause: rerail doctor URL. With rerail serve --record, it can replay the next such request."
    export = f"rerail incidents {incident.id[:8]} --output incident.json"
    return f"To find the cause, replay it on the engine: {export}; rerail doctor URL --request incident.json"
