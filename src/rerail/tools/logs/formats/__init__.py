"""Turns records into replies. The first format that matches a record reads it, so a file may mix them.

The readers were checked against the output of these programs:

    Claude Code 2.1.358, Codex 0.177.3, lm-evaluation-harness 0.4.13, LiteLLM 1.114.2, Inspect 0.3.298,
    llama.cpp b9222, Ollama 0.24.0, vLLM 0.35.0 and SGLang 1.0.1.

Those of OpenHands, aider, opencode, Open WebUI, promptfoo, HELM and OpenTelemetry's `gen_ai.completion.N` were checked
against public files. The others, which docs/scan.md marks, were checked only against samples written for the tests.
"""

import re
from collections.abc import Iterable, Iterator

import msgspec

from rerail.guard.wire.events import Json
from rerail.tools.logs.formats.bodies import ApiBodies
from rerail.tools.logs.formats.claude_code import ClaudeCode
from rerail.tools.logs.formats.codex import CodexExec, CodexRollout
from rerail.tools.logs.formats.conversations import Conversations, MessageLines
from rerail.tools.logs.formats.evaluations import LmEval, ServingBenchmark, SimpleEvals
from rerail.tools.logs.formats.flat import Fields, Flat
from rerail.tools.logs.formats.format import Format
from rerail.tools.logs.formats.helm import Helm
from rerail.tools.logs.formats.incidents import Incidents
from rerail.tools.logs.formats.inspect import Inspect
from rerail.tools.logs.formats.open_webui import OpenWebUi
from rerail.tools.logs.formats.opencode import OpenCode
from rerail.tools.logs.formats.openhands import OpenHandsEvents, OpenHandsTrajectory
from rerail.tools.logs.formats.opentelemetry import OpenTelemetry
from rerail.tools.logs.formats.preferences import Preferences
from rerail.tools.logs.formats.promptfoo import Promptfoo
from rerail.tools.logs.formats.sglang import SglangRequests
from rerail.tools.logs.formats.streams import Streams
from rerail.tools.logs.history import Context
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.source import NO_REPLY, TOO_DEEP, Source
from rerail.tools.logs.symptoms import bad_call

_BY_SHAPE = (
    *(Incidents, ClaudeCode, CodexRollout, CodexExec, LmEval, SimpleEvals, SglangRequests, ServingBenchmark),
    *(OpenHandsTrajectory, OpenHandsEvents, OpenCode, Inspect, OpenWebUi, Promptfoo, Helm, OpenTelemetry),
    *(Streams, ApiBodies),
)
_REDACTED = re.compile(r"redacted[- ]by[- ]litellm|[\[<]redacted(?::[\w:-]+)?[\]>]", re.IGNORECASE)
_LONG_TEXT = 120  # characters; a file of settings or scores seldom has more in one string


def is_known(record: object) -> bool:
    """Whether it is surely from a log, and not some JSON that a reply quotes."""
    return isinstance(record, dict) and any(format().matches(record) for format in _BY_SHAPE)


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and "role" in item for item in value)


def _has_long_text(record: Json) -> bool:
    values: list[object] = [record]
    while values:
        if isinstance(value := values.pop(), str) and len(value) >= _LONG_TEXT:
            return True
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return False


def _note_gap(reply: Reply) -> None:
    if reply.passages and any(_REDACTED.fullmatch(passage.text) for passage in reply.passages):
        reply.passages, reply.context, reply.gap = None, Context(), "redacted"
    elif reply.passages is None and not reply.only_asked:
        reply.gap = reply.gap or "missing"
    elif reply.agent_api and not (reply.ending or reply.may_be_empty or any(p.text for p in reply.passages or ())):
        reply.passages, reply.gap = None, "missing"


class Formats:
    """Reads the records of one file."""

    def __init__(self, source: Source, fields: Fields) -> None:
        self.unknown_fields: list[str] = []  # of the first record that no format matched
        self.has_unknown_text = False  # in any such record
        self.stand_alone = False  # whether records like the last can be read apart from the others
        self._source, self._line = source, 0
        self._need_order = False
        self._notes = Source(source.name)  # unknown records with a type
        by_shape: list[Format] = [format() for format in _BY_SHAPE]
        by_name = [Flat(fields), *by_shape] if "text" in fields.named else [*by_shape, Preferences(), Flat(fields)]
        self._formats = [*by_name, Conversations(), MessageLines()]

    def read(self, records: Iterable[tuple[int, object]], *, nested: bool = False) -> Iterator[Reply]:
        for line, record in records:
            self.stand_alone, self._line = False, line
            if _is_conversation(record):
                record = {"messages": record}
            elif record and isinstance(record, str | list) and all(isinstance(text, str) for text in record):
                record = {"text": record}
            if isinstance(record, Reply):
                yield from self._counted([record])
            elif not isinstance(record, dict):
                self._source.skip(line, "not a JSON object")
            elif format := self._format_of(record):
                yield from self._counted(format.read(record, line), format)
                self._need_order |= format.needs_order
                self.stand_alone = not self._need_order
            elif not nested and (wrapped := self._wrapped_in(record)):
                items = [wrapped] if _is_conversation(wrapped) else wrapped
                yield from self.read(((line, item) for item in items), nested=True)
            else:
                self.unknown_fields = self.unknown_fields or list(record)
                self.has_unknown_text = self.has_unknown_text or _has_long_text(record)
                is_note = "type" in record and record["type"] not in ("assistant", "response_item")
                (self._notes if is_note else self._source).skip(line, NO_REPLY)

    def close(self) -> Iterator[Reply]:
        """Gives the replies that are still open at the end of the file."""
        for format in self._formats:
            yield from self._counted(format.close(), format)
        if not self._need_order:  # agents note many things besides replies, and more with each release
            self._source.absorb(self._notes)

    def _format_of(self, record: Json) -> Format | None:
        try:
            return next((format for format in self._formats if format.matches(record)), None)
        except RecursionError:
            return None

    def _wrapped_in(self, record: Json) -> list[object]:
        """Finds the records in a document such as {"results": […]}."""
        lists = (value for value in record.values() if isinstance(value, list) and value and isinstance(value[0], dict))
        known = (items for items in lists if self._format_of(items[0]))
        return [] if "type" in record else next(known, [])

    def _counted(self, replies: Iterable[Reply], format: Format | None = None) -> Iterator[Reply]:
        """Counts the replies as the format reads them, or the line as skipped if it cannot."""
        source = self._source
        try:
            for reply in replies:
                if format and format.name not in source.formats:
                    source.formats.append(format.name)
                reply.source, reply.agent_api = source.name, format.agent_api if format else ""
                _note_gap(reply)
                if reply.gap:
                    source.gaps[reply.gap] += 1
                reply.reported = reply.reported or bad_call(reply)
                source.replies += reply.passages is not None
                source.unanswered += reply.passages is None
                yield reply
        except msgspec.MsgspecError:
            source.skip(self._line, f"malformed for {format and format.name}")
        except RecursionError:
            source.skip(self._line, TOO_DEEP)
