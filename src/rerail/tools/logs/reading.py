"""Reads files into replies. Whatever cannot be read is noted in the file's `Source`, and the rest is read.

A file that can hold no reply is named in the report, but is no doubt. That is a file of requests or scores and, in a
folder, an empty file, code, an image, or JSON with no string of 120 characters.
"""

from collections.abc import Callable, Iterable, Iterator

from rerail.tools.logs.files import File
from rerail.tools.logs.formats import Formats
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.layouts import records_of
from rerail.tools.logs.layouts.json_lines import JsonLine, decoded
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.source import FILE_NOT_UTF8, NO_REPLY, NOT_UTF8, Source, Unreadable

_READ_HERE = 100  # lines, which show what kind of file it is
_NO_LOGS = (".py", ".sh", ".js", ".css", ".yaml", ".yml", ".toml", ".ini", ".lock", ".pid", ".png", ".jpg", ".svg")


class Logs:
    """Goes once through some files, and tells `advance` of their bytes. Afterwards `sources` has each by name."""

    def __init__(self, files: Iterable[File], fields: Fields, advance: Callable[[int], None] = lambda _: None) -> None:
        self.sources: dict[str, Source] = {}
        self.fields = fields
        self._files, self._advance = files, advance

    def replies(self) -> Iterator[Reply]:
        return (item for item in self.read(delegating=False) if isinstance(item, Reply))

    def read(self, *, delegating: bool) -> Iterator[Reply | tuple[int, JsonLine]]:
        """With `delegating`, lines that can be read apart from the others come undecoded, for a worker."""
        for file in self._files:
            source = self.sources[file.name] = Source(file.name)
            formats, first_key = Formats(source, self.fields), ""
            try:
                for line, record in records_of(file, source, self.fields, self._advance):
                    if isinstance(record, JsonLine):
                        like_the_last = formats.stand_alone and record.text.startswith(first_key)
                        if delegating and line > _READ_HERE and like_the_last:
                            yield line, record
                            continue
                        first_key = record.text.partition(":")[0]
                    yield from formats.read(decoded([(line, record)], source))
            except Unreadable as error:
                source.problem = str(error)
                source.harmless = not file.named and file.suffix in _NO_LOGS
            yield from formats.close()
            if not (source.replies or source.unanswered or source.draft_readings or source.problem):
                source.problem = why_nothing(source, formats.unknown_fields)
                is_whole = all(reason == NO_REPLY for _, reason in source.skips)
                source.harmless = not file.named and is_whole and not formats.has_unknown_text
                source.skipped, source.skips = 0, []  # the file is named as a whole


def why_nothing(source: Source, unknown_fields: list[str]) -> str:
    if unknown_fields:
        fields = ", ".join(unknown_fields[:20])
        return f"No reply was found among the fields {fields}. Name the reply's field with --field text=NAME."
    if any(reason == NOT_UTF8 for _, reason in source.skips):
        return FILE_NOT_UTF8
    if source.skips:
        line, reason = source.skips[0]
        return f"None of its records could be read (line {line}: {reason})."
    return "It has no reply in it."
