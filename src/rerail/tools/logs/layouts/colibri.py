"""What colibri writes under `COLI_DEBUG=2`: each prompt as the model got it, and then a streamed reply's text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rerail.tools.logs.history import rendered_context
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.source import NOT_UTF8, Source
from rerail.tools.logs.values import is_utf8

_HEADING = re.compile(r"===== (?P<block>PROMPT|OUTPUT)(?: \[(?P<id>[^\]]*)\])?(?: =====)?\s*")


def begins(lines: Sequence[str]) -> bool:
    return any(map(_HEADING.fullmatch, lines))


def read(lines: Iterable[str], source: Source) -> Iterator[tuple[int, object]]:
    source.formats.append("colibri log")
    prompt = ""
    for heading, line, text in _blocks(lines):
        if not is_utf8(text):
            source.skip(line, NOT_UTF8)
        elif heading["block"] == "PROMPT":
            prompt = text
        else:
            passages = [Passage("content", text.rstrip("\n"), line)] if text.strip() else None
            yield line, Reply(line, passages, rendered_context(prompt), heading["id"], unparsed=True)
            prompt = ""


def _blocks(lines: Iterable[str]) -> Iterator[tuple[re.Match[str], int, str]]:
    heading, start, texts = None, 0, list[str]()
    for number, line in enumerate(lines, 1):
        if following := _HEADING.fullmatch(line):
            if heading:
                yield heading, start, "".join(texts)
            heading, start, texts = following, number + 1, []
        elif heading and not line.startswith("[api] "):  # the server's own lines
            texts.append(line)
    if heading:
        yield heading, start, "".join(texts)
