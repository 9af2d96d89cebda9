"""The `*_allresults.json` of simple-evals. A conversation's place in the list is its id."""

from collections.abc import Iterator

from rerail.guard.wire.events import Json
from rerail.tools.logs.formats.format import Format
from rerail.tools.logs.formats.requests import context_of
from rerail.tools.logs.history import texts_of
from rerail.tools.logs.reply import Passage, Reply


class SimpleEvals(Format):
    name = "simple-evals"

    def knows(self, record: Json) -> bool:
        return "convos" in record

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        for index, conversation in enumerate(record["convos"]):
            *prompt, last = conversation or [{}]  # earlier assistant turns are few-shot examples
            passages = [Passage(*text, line) for text in texts_of(last)] if last.get("role") == "assistant" else None
            yield Reply(line, passages, context_of(prompt), index)
