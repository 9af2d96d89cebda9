"""One line for each incident, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

import msgspec
from aiohttp.http import HttpProcessingError
from aiohttp.web import RequestPayloadError

from rerail.proxy.store import StoredIncident, listing
from rerail.report import counted, printable

log = logging.getLogger("rerail")


def configure_logs(form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonLines() if form == "json" else logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
    logging.getLogger("aiohttp.server").addFilter(_is_ours_to_mend)


def _is_ours_to_mend(record: logging.LogRecord) -> bool:
    """A broken request has had its answer, and its traceback could quote a header with a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], RequestPayloadError | HttpProcessingError))


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat()
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line | msgspec.to_builtins(getattr(record, "incident", {})))


def log_incident(incident: StoredIncident) -> None:
    where = f"{incident.channel} of {incident.model or 'the model'} on {incident.api}"
    parts = [f"[{incident.id[:8]}] {incident.action} {incident.kind} in {where}: {incident.reason}"]
    if incident.retries:
        parts.append("tried " + ", then ".join(incident.retries))
    if incident.refusal:
        parts.append(": ".join(listing.attempts(incident)[-1]))
    if incident.discarded_tokens:
        parts.append(f"{counted(incident.discarded_tokens, 'token')} discarded")
    if acceptance := listing.facts(incident).get("Draft acceptance"):
        parts.append(f"draft acceptance {acceptance}")
    line = " ".join(["; ".join(parts) + ".", *listing.hints(incident)])
    log.warning("%s", printable(line), extra={"incident": incident})
