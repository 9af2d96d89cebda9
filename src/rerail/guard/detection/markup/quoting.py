"""Tell a marker that the reply talks about from one that the model emitted."""

import re

from rerail.guard.detection.markup.cursor import Cursor

_CLOSERS = {"`": "`", '"': '"', "'": "'", "“": "”", "‘": "’", "«": "»", "「": "」", "„": "“"}
# An apostrophe or an inch mark opens nothing. A match that reaches the end of the line is still open.
_QUOTATION = re.compile(
    r"""(`+)[^`]*`*|(?<!\d)(")(?:\\.?|[^"\\])*"?|(?<![^\s(\[{=:,])(')[^']*'?"""
    r"|(„)[^“]*“?|(“)[^”]*”?|(‘)[^’]*’?|(«)[^»]*»?|(「)[^」]*」?"
)
_MID_SENTENCE = re.compile(r"(?:[^\W\d][,:]? |\(|\*\*|[-*•] )\Z")


class Fences:
    """Whether the text so far is inside a fenced code block."""

    def __init__(self) -> None:
        self.open: list[str] = []

    def read(self, cursor: Cursor) -> None:
        """Take note of a run of backticks or tildes."""
        rest = cursor.ahead(cursor.marker[0] + "{0,80}")
        names_language = cursor.ahead(r"(?:[a-z]{1,20})?", len(rest))
        fence = cursor.marker + rest
        cursor.skip(len(rest))
        starts_line = not cursor.line.strip(" \t>-*.0123456789")
        if self.open and fence.startswith(self.open[-1]) and not names_language:
            if starts_line or cursor.peek() in "\n <":
                self.open.pop()
        # Models nest fences of one length, which Markdown does not allow.
        elif (names_language or (starts_line and not self.open)) and len(self.open) < 4:
            self.open.append(fence)


def is_quoted(cursor: Cursor) -> bool:
    """Whether the marker is in inline code or quotation marks that close on the same line."""
    line = cursor.line.rpartition("```")[2] + "\0"
    for quotation in _QUOTATION.finditer(line):
        if quotation.end() == len(line):
            closer = _CLOSERS[quotation[0][0]]
            inside = cursor.ahead(rf"[^\n{closer}]{{0,300}}")
            return len(inside) == 300 or cursor.peek(len(inside)) == closer
    return False


def is_mentioned(cursor: Cursor) -> bool:
    """Whether the marker stands as a word in a sentence: "the <|im_end|> token"."""
    if not _MID_SENTENCE.search(cursor.line[-3:]):
        return False
    return bool(cursor.ahead(r"(?: ?\Z| [a-z(–—-]|[.,;:)*])?").strip())
