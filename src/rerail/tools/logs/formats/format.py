from collections.abc import Iterable

from rerail.guard.wire.events import Json, Usage
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.values import as_id, count_of


class Format:
    """Reads the records of one file that are in one format. A malformed one raises a `msgspec.MsgspecError`."""

    name: str
    mark = ""  # a field that only its records have
    agent_api = ""  # the path of the API that the agent uses, if this is an agent's transcript
    needs_order = False  # whether a record's meaning depends on those before it

    def matches(self, record: Json) -> bool:
        return self.mark in record

    def read(self, record: Json, line: int) -> Iterable[Reply]:
        """The replies that this record completes."""
        raise NotImplementedError

    def close(self) -> Iterable[Reply]:
        """The replies still open at the end of the file."""
        return ()


def id_of(record: Json, *keys: str) -> str | int | None:
    ids = (as_id(record.get(key)) for key in (*keys, "id", "request_id"))
    return next((id for id in ids if id is not None), None)


def object_at(record: Json, *path: str) -> Json:
    """The object under these keys, or an empty one."""
    for key in path:
        record = record[key] if isinstance(record.get(key), dict) else {}
    return record


def usage_of(counts: Json, prompt: str, completion: str) -> Usage:
    return Usage(count_of(counts.get(prompt)), count_of(counts.get(completion)))


def model_of(*records: Json) -> str:
    return next((record["model"] for record in records if record.get("model") and isinstance(record["model"], str)), "")
