"""aider's `.aider.chat.history.md`. It marks the user's lines and its own, and all others are the model's."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rerail.tools.logs.history import History
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.source import NOT_UTF8, Source
from rerail.tools.logs.values import is_utf8, time_of

_START = "# aider chat started at "
_MODEL = re.compile(r"^> (?:Main model|Models?): (\S+)", re.MULTILINE)
_THOUGHT = re.compile(r"\s*<(thinking-content-\w+)>(.*?)(?:</\1>|\Z)", re.DOTALL)


def begins(lines: Sequence[str]) -> bool:
    return any(line.startswith(_START) for line in lines[:3])


def read(lines: Iterable[str], opening: Sequence[str], source: Source) -> Iterator[tuple[int, object]]:
    source.formats.append("aider")
    # Two spaces at its end tell a marked line from the model's own Markdown, unless an editor has removed them.
    end = "  \n" if any(line.startswith("> ") and line.endswith("  \n") for line in opening) else ""
    history, model, time = History(), "", None
    for speaker, group in groupby(_by_speaker(lines, end), key=lambda said: said[0]):
        _, numbers, texts = zip(*group, strict=True)
        line, text = numbers[0], "".join(texts).rstrip()
        if speaker == "start":
            history, time = History(), time_of(text.rpartition(_START)[2])
        elif speaker == "aider":
            model = match[1] if (match := _MODEL.search(text)) else model
        elif not is_utf8(text):
            source.skip(line, NOT_UTF8)
        elif speaker == "user":
            history.extend([{"role": "user", "content": "\n".join(text[5:].rstrip() for text in texts).rstrip()}])
        else:
            yield line, Reply(line, _passages(text, line), history.context(), model=model, time=time)
            history.extend([{"role": "assistant", "content": text}])


def _by_speaker(lines: Iterable[str], end: str) -> Iterator[tuple[str, int, str]]:
    """Gives each line with its speaker and its number. A blank line comes before a reply."""
    speaker, after_blank, in_long_message = "aider", True, False
    for number, line in enumerate(lines, 1):
        is_blank, is_marked = line.isspace(), line.endswith(end)
        if line.startswith(_START):
            speaker, in_long_message = "start", False
        elif line.startswith("####") and line[4:5].isspace() and is_marked:
            speaker, in_long_message = "user", False
        elif in_long_message or (
            line.startswith(("> ", ">\n")) and (is_marked or not (after_blank or speaker == "model"))
        ):
            speaker, in_long_message = "aider", not is_marked  # only the first line of a message has the mark
        elif not is_blank:
            speaker = "model"
        after_blank = is_blank
        yield speaker, number, line


def _passages(text: str, line: int) -> list[Passage]:
    if not (thought := _THOUGHT.match(text)):
        return [Passage("content", text, line, verbatim=True)]
    answer = Passage("content", text[thought.end() :], line + thought[0].count("\n"), verbatim=True)
    return [Passage("reasoning", thought[2], line, verbatim=True), answer]
