"""Runaways and leaks that show in markup. Unlike loops and garble, these are followed delta by delta."""

from collections.abc import MutableSequence

from rerail.detection.cursor import LOOK_BEHIND, Cursor, Undecided
from rerail.detection.finding import Finding, excerpt
from rerail.detection.markers import ASKING_LABELS, Lexicon, Mark
from rerail.detection.prompt import Prompt
from rerail.detection.quoting import Fences, is_mentioned, is_quoted
from rerail.detection.runaway import Turns

_HEADER_ENDS = ("<|end_header_id|>", "<|header_end|>", "<|im_middle|>", "<|end_of_role|>")
_NAMES_ROLE = ("start", "<|turn>", "]~b]", "<|im_assistant|>", "bos>")
_LEAKS = {Mark.TURN: "role marker", Mark.RESERVED: "reserved token", Mark.CALL: "tool-call markup"}


class Markup:
    def __init__(
        self,
        lexicon: Lexicon,
        prompt: Prompt,
        channel: str,
        kinds: frozenset[str],
        noise: MutableSequence[tuple[int, int]],
    ) -> None:
        self.leak: Finding | None = None
        self.call_at: int | None = None
        self.held_from: int | None = None
        self.alert = True
        """Whether the next delta matters even if no marker can start in it."""
        self._lexicon, self._prompt, self._kinds, self._noise = lexicon, prompt, kinds, noise
        self._text = "\n"  # so that the first line is like any other
        self._base = -1  # the index in the reply of _text[0]
        self._next = 0  # in _text, the first character not yet lexed
        self._opening = ""  # how the content began, once it has
        self._content_from = 0  # in the reply, the end of the markers that came before any content
        self._fences = Fences()
        self._turns = Turns(prompt)
        self._reasoning = channel == "reasoning"
        self._thinking = self._in_call = self._truncated = False

    def feed(self, delta: str, *, final: bool = False) -> Finding | None:
        text = self._text = self._text + delta
        lexicon, size = self._lexicon, len(text)
        waiting = size if final else lexicon.unfinished(text, self._next)
        while (match := lexicon.search(text, self._next)) and match.start() < waiting:
            cursor = Cursor(text, *match.span(), final=final)
            try:
                if finding := self._read(cursor, self._base + match.start()):
                    return finding
            except Undecided:
                waiting = match.start()
                break
            self._next = cursor.end
            if waiting < cursor.end:
                waiting = lexicon.unfinished(text, cursor.end)
        # Markers that start with an ordinary letter give no warning, so the last few characters are read again.
        self._next = max(self._next, min(waiting, size - 20))
        self.alert = waiting < size
        self.held_from = self._hold(waiting) if self.alert else None
        if self._next > 2 * LOOK_BEHIND:
            self._forget(self._next - LOOK_BEHIND)
        return None

    def finish(self, *, truncated: bool) -> Finding | None:
        self._truncated = truncated
        return self.feed("", final=True)

    def _hold(self, waiting: int) -> int | None:
        first = self._text[waiting]
        if first == "=":
            return self._base + waiting - 2 if self._text.endswith("to", 0, waiting) else None
        waiting += first == "\n"
        return None if waiting == len(self._text) or first in "`~" else self._base + waiting

    def _forget(self, count: int) -> None:
        self._note_opening(self._base + self._next)
        self._text = self._text[count:]
        self._base += count
        self._next -= count

    def _note_opening(self, end: int) -> None:
        if not self._opening:
            start = max(0, self._content_from - self._base)
            self._opening = self._text[start : max(0, end - self._base)].lstrip()[:16]

    def _read(self, cursor: Cursor, start: int) -> Finding | None:
        """Act on one marker. All looking ahead comes before any change of state, as it may be interrupted."""
        self._note_opening(start)
        mark = self._lexicon.mark(cursor.marker)
        if mark is Mark.FENCE:
            self._fences.read(cursor)
        elif self._fences.open or (self._in_call and mark is not Mark.CALL_END):
            pass
        elif mark in (Mark.ROLE, Mark.LABEL):
            return self._read_line(cursor, mark, start + 1)
        elif self._in_call:
            self._in_call = False
        elif mark is Mark.THINK and not self._opening:
            self._thinking = True
        elif mark is Mark.THINK_END and self._thinking:
            self._thinking = False
        elif not is_quoted(cursor):
            return self._read_marker(cursor, mark, start)
        return None

    def _read_marker(self, cursor: Cursor, mark: Mark, start: int) -> Finding | None:
        marker = cursor.marker
        if marker == "assistant" and not cursor.line.endswith((".", "!", "?", "。")):
            return None
        if marker == "</s>" and "<s>" in cursor.line:
            return None
        if mark is not Mark.RESERVED and is_mentioned(cursor):
            return None
        if mark is Mark.CALL:
            start -= 2 * (marker == "=functions.")
            self._in_call = True
            self.call_at = start if self.call_at is None else self.call_at
        if marker in self._prompt or self._prompt.is_about_templates:
            return None
        if not self._opening and (mark is Mark.TURN or marker in _HEADER_ENDS):
            if any(part in marker for part in _NAMES_ROLE):
                role = cursor.ahead(r"[a-z]{0,10}")
                cursor.end += len(role) * (role in ("assistant", "model", "user", "system", "ai"))
            self._drop_header(cursor, start)
        elif mark is Mark.TURN and cursor.ends_reply():
            self._drop(start, self._base + len(self._text))
        elif mark is Mark.TURN and "runaway" in self._kinds:
            return self._finding("runaway", cursor, start, "the text goes on after the role marker")
        elif mark is Mark.RESERVED:
            self._drop(start, self._base + cursor.end)
        self._report_leak(cursor, start, _LEAKS.get(mark, "protocol markup"))
        return None

    def _read_line(self, cursor: Cursor, mark: Mark, start: int) -> Finding | None:
        if mark is Mark.ROLE:
            if cursor.ahead(r"") == "" and self._text[cursor.end : cursor.end + 1] != "\n":
                if cursor.marker == "\nassistant":  # it may go on as "assistantfinal"
                    cursor.end -= len("assistant")
                return None
            if self._opening:
                invented = self._turns.follows_role(cursor)
            else:
                invented = False
                if cursor.marker == "\nassistant" and not self._prompt.wants_dialogue:
                    self._drop_header(cursor, start)
                    self._report_leak(cursor, start, "role name")
        elif not self._opening:
            invented = False
            if cursor.marker.strip() in ASKING_LABELS:
                self._turns.note_script()
        else:  # reasoning often restates the conversation with labels
            restating = self._reasoning or self._thinking
            invented = not restating and self._turns.follows_label(
                cursor, self._opening, truncated=self._truncated
            )
        if invented and "runaway" in self._kinds:
            return self._finding("runaway", cursor, start, "an invented turn starts at")
        return None

    def _drop_header(self, cursor: Cursor, start: int) -> None:
        cursor.end += len(cursor.ahead(r"\n{0,4}"))
        self._drop(start, self._base + cursor.end)

    def _drop(self, start: int, end: int) -> None:
        if not self._opening:
            self._content_from = end
        if "leak" in self._kinds:
            self._noise.append((start, end))

    def _report_leak(self, cursor: Cursor, start: int, what: str) -> None:
        if self.leak is None and "leak" in self._kinds:
            self.leak = self._finding("leak", cursor, start, f"the text shows the {what}")

    def _finding(self, kind: str, cursor: Cursor, onset: int, reason: str) -> Finding:
        return Finding(kind, onset, self._base + cursor.seen, f"{reason} {excerpt(cursor.marker.strip())}")
