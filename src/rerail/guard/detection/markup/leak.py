"""Leaks: markup where the reader should see none. They are noted, and the reply goes on."""

from rerail.guard.detection.finding import Finding, excerpt
from rerail.guard.detection.markup.cursor import Cursor
from rerail.guard.detection.markup.markers import Mark

_NAMES = {
    Mark.TURN: "role marker",
    Mark.ROLE: "role name",
    Mark.RESERVED: "reserved token",
    Mark.CALL: "tool-call markup",
    Mark.THINK: "reasoning tag",
    Mark.THINK_END: "reasoning tag",
}
_HEADER_ENDS = ("<|end_header_id|>", "<|header_end|>", "<|im_middle|>", "<|end_of_role|>")
_TAKES_ROLE = ("start", "<|turn>", "]~b]", "<|im_assistant|>", "bos>")
_ROLES = ("assistant", "model", "ai", "user", "system")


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
