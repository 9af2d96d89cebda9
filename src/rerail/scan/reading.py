"""Files to replies. Whatever cannot be read goes into the file's account, and the rest is read."""

from collections.abc import Callable, Iterable, Iterator

from rerail.scan.errors import Unreadable
from rerail.scan.files import File
from rerail.scan.formats import Formats
from rerail.scan.formats.flat import Fields
from rerail.scan.layouts import records_of
from rerail.scan.reply import Reply
from rerail.scan.source import NOT_UTF8, Source

Advance = Callable[[int], None]  # hears of bytes as they are read
_NOT_UTF8 = "It is not UTF-8 text. If it is a log, convert it, for example with iconv -t UTF-8."


class Logs:
    """Iterates once over the replies in some files. Afterwards `sources` has the account of each."""

    def __init__(self, files: Iterable[File], fields: Fields, advance: Advance = lambda _: None) -> None:
        self.sources: list[Source] = []
        self._files, self._fields, self._advance = files, fields, advance

    def __iter__(self) -> Iterator[Reply]:
        for file in self._files:
            source = Source(file.name)
            self.sources.append(source)
            formats = Formats(source, self._fields)
            for reply in formats.replies(self._records(file, source)):
                source.replies += reply.passages is not None
                source.unanswered += reply.passages is None
                reply.source = source.name
                yield reply
            if not (source.replies or source.unanswered or source.draft_readings or source.problem):
                source.problem = _why_nothing(source, formats.unknown_fields)
                source.skipped, source.skips = 0, []  # the file is named as a whole

    def _records(self, file: File, source: Source) -> Iterator[tuple[int, object]]:
        try:
            with file.opened(self._advance) as stream:
                yield from records_of(file, stream, source, self._fields)
        except Unreadable as error:
            source.problem = str(error)
        except Exception as error:  # the system, each decompressor and PyArrow have errors of their own
            source.problem = f"Reading it failed: {getattr(error, 'strerror', None) or error}."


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
