"""Files to replies. Whatever cannot be read goes into the file's account, and the rest is read."""

from collections.abc import Callable, Iterable, Iterator

from rerail.tools.logs.errors import Unreadable
from rerail.tools.logs.files import File
from rerail.tools.logs.formats import Formats
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.layouts import records_of
from rerail.tools.logs.layouts.json_lines import JsonLine
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.source import NOT_UTF8, Source

Advance = Callable[[int], None]  # hears of bytes as they are read
_READ_HERE = 100  # lines, which show what kind of file it is
_NOT_UTF8 = "It is not UTF-8 text. If it is a log, convert it, for example with iconv -t UTF-8."


class Logs:
    """Goes once through some files. Afterwards `sources` has the account of each, by name."""

    def __init__(self, files: Iterable[File], fields: Fields, advance: Advance = lambda _: None) -> None:
        self.sources: dict[str, Source] = {}
        self.fields = fields
        self._files, self._advance = files, advance

    def replies(self) -> Iterator[Reply]:
        return (item for item in self.read(delegating=False) if isinstance(item, Reply))

    def read(self, *, delegating: bool) -> Iterator[Reply | JsonLine]:
        """With `delegating`, lines that can be read apart from the others come as they are, for `replies_in`."""
        for file in self._files:
            source = self.sources[file.name] = Source(file.name)
            formats, first_key = Formats(source, self.fields), ""
            for line, record in self._records(file, source):
                if not isinstance(record, JsonLine):
                    yield from formats.read(record, line)
                elif delegating and line > _READ_HERE and formats.stand_alone and record.text.startswith(first_key):
                    yield record
                else:
                    first_key = record.text.partition(":")[0]
                    yield from _decode(record, source, formats)
            yield from formats.close()
            if not (source.replies or source.unanswered or source.draft_readings or source.problem):
                source.problem = _why_nothing(source, formats.unknown_fields)
                source.skipped, source.skips = 0, []  # the file is named as a whole

    def _records(self, file: File, source: Source) -> Iterator[tuple[int, object]]:
        try:
            with file.opened(self._advance) as stream:
                yield from records_of(file, stream, source, self.fields)
        except Unreadable as error:
            source.problem = str(error)
        except Exception as error:  # the system, each decompressor and PyArrow have errors of their own
            source.problem = f"Reading it failed: {getattr(error, 'strerror', None) or error}."


def replies_in(lines: Iterable[JsonLine], source: Source, fields: Fields) -> Iterator[Reply]:
    formats = Formats(source, fields)
    for line in lines:
        yield from _decode(line, source, formats)
    yield from formats.close()


def _decode(line: JsonLine, source: Source, formats: Formats) -> Iterator[Reply]:
    for number, record in line.decoded(source):
        yield from formats.read(record, number)


def _why_nothing(source: Source, unknown_fields: list[str]) -> str:
    if unknown_fields:
        fields = ", ".join(unknown_fields[:20])
        return f"No reply was found in its records, which have the fields {fields}. Name it with --field text=NAME."
    if any(reason == NOT_UTF8 for _, reason in source.skips):
        return _NOT_UTF8
    if source.skips:
        line, reason = source.skips[0]
        return f"None of its records could be read (line {line}: {reason})."
    return "It has no reply in it."
