"""One line for each incident."""

import logging

from rerail.guard import Incident

log = logging.getLogger("rerail")


def log_incident(incident: Incident) -> None:
    failure = incident.failure
    where = f"{failure.channel} of {incident.model or 'the model'} on {incident.api}"
    parts = [f"{incident.action} {failure.kind} in {where}: {failure.reason}"]
    if after := failure.excerpt[1]:
        parts.append(f"from character {failure.onset}: {after[:40]!r}")
    if incident.retries:
        parts.append("tried " + ", then ".join(incident.retries))
    if incident.discarded_tokens:
        parts.append(f"{incident.discarded_tokens} tokens discarded")
    if incident.draft_acceptance is not None:
        usual = incident.usual_draft_acceptance
        parts.append(
            f"draft acceptance {incident.draft_acceptance:.0%}" + (f" against {usual:.0%} usually" if usual else "")
        )
    if incident.degenerate_history:
        parts.append("the history holds degenerate text too, which --clean-history takes out")
    log.warning("%s", printable(f"{'; '.join(parts)}. {incident.advice}".strip()))


def printable(text: str) -> str:
    """Model and client text must not steer a terminal or forge a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
