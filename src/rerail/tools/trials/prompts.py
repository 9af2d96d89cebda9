"""A user's prompts: a line each in a text file, rows or records with an expected answer, or recorded traffic."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import given
from rerail.tools.errors import ToolError
from rerail.tools.logs import files
from rerail.tools.logs.formats import is_known
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.history import context_of
from rerail.tools.logs.layouts import records_of
from rerail.tools.logs.layouts.json_lines import decoded
from rerail.tools.logs.reading import Logs
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.requests import ready_to_send, requests_in
from rerail.tools.logs.source import Source, Unreadable, nothing_read
from rerail.tools.logs.values import decode, embedded

_EXPECTED = re.compile(r"expected([ _-]?(answer|output))?|(correct[ _-]?)?answer|target|reference", re.IGNORECASE)
_OF_RECORDS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".log")
_OPENING = 20  # records, which show what kind of file it is


class Prompt(NamedTuple):
    body: Json  # its `messages`, and its `tools` if it has any
    origin: str  # where a person finds it
    expected: tuple[str, ...] = ()  # any of these answers is right


class Prompts:
    """Goes once through some files, and raises if they have no prompt. Afterwards `sources` has what was left out."""

    def __init__(self, paths: Iterable[Path], fields: Iterable[str] = ()) -> None:
        """Each of the `fields` is NAME=PATH as for scan, or `expected=PATH`."""
        self.sources: list[Source] = []
        self._paths, self._options = list(paths), [field if "=" in field else f"prompt={field}" for field in fields]

    def __iter__(self) -> Iterator[Prompt]:
        prompts = chain.from_iterable(map(self._read, files.find(self._paths)))
        if (first := next(prompts, None)) is None:
            raise nothing_read("prompt", self.sources, "It has no prompt in it.")
        yield from chain([first], prompts)

    def _read(self, file: files.File) -> Iterator[Prompt]:
        if not file.path.is_file():
            raise ToolError(f"{file.name} is not a file that can be read twice. Save the prompts in one.")
        fields = Fields((o for o in self._options if not o.startswith("expected=")), prompts_suffice=True)
        answers = Fields(o.replace("expected", "text", 1) for o in self._options if o.startswith("expected="))
        self.sources.append(source := Source(file.name))
        try:
            records = _records(file, source, fields)
            opening = list(islice(records, _OPENING))
            if _is_traffic([record for _, record in opening], fields):
                yield from self._traffic(file, fields, opening[0][1])
                return
            for line, record in chain(opening, records):
                if body := _body(record, fields):
                    yield Prompt(body, f"{file.name}:{line}", _expected(record, answers))
                else:
                    source.skip(line, "no prompt in the record")
            if not opening and source.skips:
                source.problem = "None of its lines could be read (line {}: {}).".format(*source.skips[0])
        except (Unreadable, RecursionError) as error:
            if file.named:
                raise ToolError(f"Cannot read {file.name}: {error}") from None
            source.problem = str(error)

    def _traffic(self, file: files.File, fields: Fields, first: object) -> Iterator[Prompt]:
        logs, number = Logs([file], fields), 0
        for number, (request, _) in enumerate((pair for pair in requests_in(logs) if pair[0]["messages"]), 1):
            ready = ready_to_send(request)
            yield Prompt(given(messages=ready["messages"], tools=ready.get("tools")), f"{file.name}, request {number}")
        self.sources[-1] = logs.sources[file.name]
        if not number and isinstance(first, dict) and not is_known(first):
            names = ", ".join(list(first)[:_OPENING])
            self.sources[-1].problem = f"Its fields are {names}. Name the prompt's with --field prompt=NAME."
        elif not number:
            self.sources[-1].problem = "It has no requests. The guard keeps them only under serve --record."


def _records(file: files.File, source: Source, fields: Fields) -> Iterator[tuple[int, object]]:
    is_list = file.named and file.suffix not in _OF_RECORDS
    for line, value in decoded(records_of(file, source, fields, lambda _: None, text_is_a_list=is_list), source):
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            yield from ((line, text) for text in value)
        else:
            yield line, {"messages": value} if isinstance(value, list) else value


def _is_traffic(records: list[object], fields: Fields) -> bool:
    logged = any(isinstance(record, Reply) or is_known(record) for record in records)
    return logged or (bool(records) and not any(_body(record, fields) for record in records))


def _body(record: object, fields: Fields) -> Json | None:
    """Makes a request of a record's prompt. A conversation that ends in its reply is asked again without it."""
    row = record if isinstance(record, dict) else {"prompt": record}
    value = found.value if (found := fields.find(row).get("prompt")) else None
    if not value or not str(value).strip():
        return None
    context = context_of(asked if isinstance(asked := embedded(value), dict) else row | {"messages": asked})
    if isinstance(value, str) and (isinstance(asked, str) or not context.messages):
        context = context_of(row | {"messages": [{"role": "user", "content": value.strip()}]})
    messages = list(context.messages)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return given(messages=messages, tools=context.tools or None) if messages else None


def _expected(record: object, named: Fields) -> tuple[str, ...]:
    if not isinstance(record, dict):
        return ()
    if named.named:
        value = found.value if (found := named.find(record).get("text")) else None
    else:
        value = next((record[key] for key in record if _EXPECTED.fullmatch(key.strip())), None)
    if isinstance(value, str) and value.startswith('["'):  # alternatives in a table's cell
        with suppress(ValueError):
            value = decode(value)
    answers = (str(answer).strip() for answer in (value if isinstance(value, list) else [value]) if answer is not None)
    return tuple(answer for answer in answers if answer not in ("", "nan"))  # as a data frame writes a gap
