"""Incidents as a report."""

import shlex

import msgspec

from rerail.proxy.store.database import Database
from rerail.proxy.store.marks import Mark
from rerail.proxy.store.records import StoredIncident
from rerail.report import Block, Command, Excerpt, Report, Sentence, Table, counted, percent


def as_report(incidents: list[StoredIncident], total: int) -> Report:
    blocks: list[Block] = [Sentence("No incident is recorded for this selection.", "good")]
    if incidents:
        rows: list[list[str | int | None]] = [
            [i.id[:8], f"{i.time:%Y-%m-%d %H:%M:%S}", i.kind, action(i), i.model, i.prompt_tokens] for i in incidents
        ]
        more = " There are more than these: raise --limit, or give 0 for all." if total > len(incidents) else ""
        blocks = [
            Table(["Id", "Time (UTC)", "Kind", "Action", "Model", "Context"], rows),
            Sentence(f"{counted(total, 'incident')}.{more} To see one: rerail incidents ID", "note"),
        ]
    return Report("Incidents", blocks, {"incidents": msgspec.to_builtins(incidents), "total": total})


def as_detail(incident: StoredIncident, database: Database) -> Report:
    title = f"{incident.kind.capitalize()} in {incident.channel}, {action(incident)}"
    blocks: list[Block] = [
        Excerpt(title, incident.reason, incident.before, incident.after),
        Table(["Attempt", "Outcome"], attempts(incident)),
        Table(["Fact", "Value"], list(facts(incident).items())),
        *(Sentence(hint, "note") for hint in hints(incident)),
        Sentence("To find the cause:"),
        Command(doctor_command(incident, database)),
        Sentence(" ".join(doctor_notes(incident, database)), "note"),
    ]
    return Report(f"Incident {incident.id}", blocks, {"incidents": [msgspec.to_builtins(incident)]})


def action(incident: StoredIncident) -> str:
    return f"{incident.action}, false alarm" if incident.false_alarm else incident.action


def attempts(incident: StoredIncident) -> list[tuple[str, str]]:
    """What each attempt changed, and what came of it."""
    tried = [("as requested", incident.kind)]
    for retry in incident.retries:
        change, _, why = retry.partition(" (dropped: ")
        tried.append((change, f"dropped ({why}" if why else "failed"))
    if incident.action == "healed" and incident.retries:
        tried[-1] = tried[-1][0], "healed"
    if incident.refusal:
        tried.append(("no further retry" if incident.retries else "no retry", incident.refusal))
    return tried


def facts(incident: StoredIncident) -> dict[str, str]:
    def tokens(count: int | None) -> str:
        return "unknown" if count is None else counted(count, "token")

    now, usual = incident.draft_acceptance, incident.usual_draft_acceptance
    known = {
        "Id": incident.id,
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
        found.append("An earlier reply in the conversation also failed. --clean-history removes such text.")
    return found


def doctor_command(incident: StoredIncident, database: Database) -> str:
    """Shell lines that look for the cause. With a recorded request, they replay it."""
    doctor = ["rerail", "doctor", incident.upstream or "URL"]
    if incident.model:
        doctor += ["--model", incident.model]
    if not incident.request:
        return shlex.join(doctor)
    file = f"incident-{incident.id[:8]}.json"
    db = shlex.quote(database.location) if database.location else '"$RERAIL_DB"'
    return f"rerail incidents {incident.id[:12]} --db {db} --output {file}\n{shlex.join([*doctor, '--request', file])}"


def doctor_notes(incident: StoredIncident, database: Database) -> list[str]:
    notes = [
        f"Run it where the guard {incident.replica} runs. If the engine needs a key, set RERAIL_API_KEY.",
        "Add --launch with the engine's launch script, which tells more causes apart.",
    ]
    if not incident.upstream:
        notes.append("Replace URL with the engine's address.")
    if not incident.request:
        notes.append("With rerail serve --record, the doctor can also replay the next such request.")
    elif not database.location:
        notes.append("Set RERAIL_DB to the database's URL, with its password.")
    return notes


def marks_as_report(marks: list[Mark]) -> Report:
    blocks: list[Block] = [
        Excerpt(f"{mark.id[:8]}: {mark.kind}, marked on {mark.time:%Y-%m-%d}", mark.effect, "", mark.text)
        for mark in marks
    ]
    ending = f"{counted(len(marks), 'false alarm')}. To remove one: rerail incidents ID --unmark"
    blocks.append(Sentence(ending if marks else "No incident is marked as a false alarm.", "note"))
    return Report("False alarms", blocks, {"false_alarms": msgspec.to_builtins(marks)})
