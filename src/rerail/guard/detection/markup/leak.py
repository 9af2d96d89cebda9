"""Leaks: markup where the reader should see none. They are noted, and the reply goes on."""

import re

from rerail.guard.detection.finding import Finding, excerpt
from rerail.guard.detection.markup.cursor import Cursor
from rerail.guard.detection.markup.markers import Mark
from rerail.guard.detection.prompt import TOKENS, Prompt

_NAMES = {
    Mark.TURN: "role marker",
    Mark.ROLE: "role name",
    Mark.RESERVED: "reserved token",
    Mark.CALL: "tool-call markup",
    Mark.THINK: "reasoning tag",
    Mark.CHANNEL: "channel name",
    Mark.THINK_END: "reasoning tag",
}
_HEADER_ENDS = ("<|end_header_id|>", "<|header_end|>", "<|im_middle|>", "<|end_of_role|>")
_TAKES_ROLE = ("start", "<|turn>", "]~b]", "<|im_assistant|>", "bos>")
_ROLES = ("assistant", "model", "ai", "user", "system")
# A parser that missed the end of an argument leaves that and the next one's start in the value.
_ARGUMENT_END = re.compile(
    r"</[|｜]+DSML[|｜]+parameter>|</arg_value>\W{0,4}n?<arg_key>|</parameter>\W{0,4}n?<parameter[= ]"
)


class ArgumentLeak:
    """Call markup inside the arguments of a call, where all other markers are data."""

    suspect_from = None

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._text = ""
        self._end = 0
        self._leak: Finding | None = None

    def step(self, chunk: str) -> None:
        self._text, self._end = self._text[-40:] + chunk, self._end + len(chunk)
        if self._leak or not (match := _ARGUMENT_END.search(self._text)):
            return
        if match[0].partition(">")[0] not in self._prompt and not self._prompt.asks_for(TOKENS):
            base, reason = self._end - len(self._text), f"an argument shows the tool-call markup {excerpt(match[0])}"
            self._leak = Finding("leak", base + match.start(), base + match.end(), reason)

    def finish(self, *, truncated: bool) -> Finding | None:
        return self._leak


def describe_leak(cursor: Cursor, mark: Mark) -> Finding:
    reason = f"the text shows the {_NAMES.get(mark, 'protocol markup')} {excerpt(cursor.marker.strip())}"
    return Finding("leak", cursor.span[0], cursor.read_to, reason)


def skip_header(cursor: Cursor, mark: Mark) -> bool:
    """Move past the role header that this marker belongs to, if any: `<|im_start|>assistant` and its newline."""
    if mark not in (Mark.TURN, Mark.ROLE) and cursor.marker not in _HEADER_ENDS:
        return False
    if any(part in cursor.marker for part in _TAKES_ROLE) and (role := cursor.ahead(r"[a-z]{0,10}")) in _ROLES:
        cursor.skip(len(role))
    cursor.skip(len(cursor.ahead(r"\n{0,4}")))
    return True
