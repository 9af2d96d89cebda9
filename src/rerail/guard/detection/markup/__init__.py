"""Runaways and leaks. Unlike loops and garble they are followed delta by delta, so that no marker slips out.

A role marker ends the turn as soon as text follows it. One before the first content or at the very end is a leak.
A marker is neither in a code fence, inline code, quotation marks or a tool call, as a word in a sentence, or when the
prompt contains it. One that ends a turn inside a fence counts if the reply never closes the fence.

Stripped headers that start with a letter in mid-line, such as `assistantanalysis`, are not held back while they
arrive, and may be noticed up to 256 characters late.
"""

import re
from collections.abc import Set
from dataclasses import replace

from rerail.guard.detection.finding import Finding, excerpt
from rerail.guard.detection.markup.cursor import LOOK_BEHIND, Cursor, Undecided
from rerail.guard.detection.markup.leak import describe_leak, skip_header
from rerail.guard.detection.markup.markers import Lexicon, Mark
from rerail.guard.detection.markup.quoting import Fences, is_mentioned, is_quoted
from rerail.guard.detection.markup.runaway import Turns, starts_sentence
from rerail.guard.detection.prompt import DIALOGUE, PADDING_TOKENS, TEMPLATES, TOKENS, Prompt

_LEXED_AGAIN = 52  # markers that start with a letter give no warning, so this much is lexed again
_OPENING = 16
_REQUESTED_MARKERS = 40  # in a reply to a question about chat templates or tokens
_SENTENCE_ENDS = (".", "!", "?", "。")
_ENDS_TURN = re.compile(r"<.*(?:end|eo[st]|user\|)")
_SENTENCE_BEFORE = re.compile(r"[^\W\d]+ [^\W\d]+ [^\W\d]+\.\Z")  # and no attribute of an object
_NEVER_CLOSED = "the text goes on, in a fence that is never closed, after"
_AWAITS_TOOL = ("<|call|>", "<|eom_id|>")  # these close both a call and the turn


class Markup:
    """Finds the markers in a reply, and decides whether each is a runaway, a leak or part of what it says."""

    def __init__(self, lexicon: Lexicon, prompt: Prompt, channel: str, kinds: Set[str], *, keeps_noise: bool) -> None:
        self.leak: Finding | None = None
        self.noise: list[tuple[int, int]] = []
        self.call_at: int | None = None
        self.held_from: int | None = None
        self.is_waiting = True  # for the next delta, even if no marker starts in it: the first may be a role name
        self._lexicon, self._prompt = lexicon, prompt
        self._fences, self._turns = Fences(), Turns(prompt)
        self._kinds, self._keeps_noise = kinds, keeps_noise
        self._is_reasoning = channel == "reasoning"
        self._thinking = self._in_call = False
        self._text = "\n"  # so that the first line is like any other
        self._base = -1  # the index in the reply of _text[0]
        self._next = 0  # the index in _text from which to lex
        self._fenced_turn: Cursor | None = None  # a runaway, if its fence is never closed
        self._shown = 0  # how many markers the prompt has excused
        self._opening = ""  # the first characters of content, after any leading markers
        self._opening_read = 0  # the index in the reply up to which that has been looked for

    def feed(self, delta: str, *, final: bool = False, truncated: bool = False) -> Finding | None:
        text = self._text = self._text + delta
        size, start = len(text), self._next
        waiting = size if final else self._unfinished(start)
        while (match := self._lexicon.find_marker(text, start)) and match.start() < waiting:
            cursor = Cursor(match, self._base, final=final)
            try:
                if finding := self._read(cursor, truncated):
                    return finding
            except Undecided:
                waiting = match.start()
                break
            start = cursor.span[1] - self._base
            if waiting < start:
                waiting = self._unfinished(start)
        if final and self._fenced_turn and not self._is_shown(self._fenced_turn):
            return replace(_runaway(self._fenced_turn, _NEVER_CLOSED), at=self._base + size)
        self.is_waiting = waiting < size
        self.held_from = self._hold(waiting) if self.is_waiting else None
        self._next = max(start, min(waiting, size - _LEXED_AGAIN))
        if self._next > 2 * LOOK_BEHIND:  # forget the text that no rule can look at again
            self._read_opening(self._base + self._next - LOOK_BEHIND)
            self._text = text[self._next - LOOK_BEHIND :]
            self._base += self._next - LOOK_BEHIND
            self._next = LOOK_BEHIND
        return None

    def _unfinished(self, start: int) -> int:
        """Where the text ends in what may yet become a marker; its length if it does not."""
        earliest = len(self._text) - self._lexicon.longest
        match = self._lexicon.find_unfinished(self._text, start if start > earliest else earliest)
        return match.start() if match else len(self._text)

    def _hold(self, waiting: int) -> int | None:
        first = self._text[waiting]
        if first == "=":
            return self._base + waiting - 2 if self._text.endswith("to", 0, waiting) else None
        if first == "\n":
            waiting += 1
        return None if waiting == len(self._text) or first in "`~" else self._base + waiting

    def _read_opening(self, stop: int) -> None:
        if len(self._opening) < _OPENING and stop > self._opening_read:
            unread = self._text[self._opening_read - self._base : stop - self._base]
            self._opening, self._opening_read = (self._opening + unread).lstrip()[:_OPENING], stop

    def _read(self, cursor: Cursor, truncated: bool) -> Finding | None:
        """Act on one marker. Looking ahead may interrupt this, so it comes before any lasting change."""
        self._read_opening(cursor.span[0])
        mark = self._lexicon.mark(cursor.marker)
        if mark is Mark.FENCE:
            self._fences.read(cursor)
            if not self._fences.open:
                self._fenced_turn = None
        elif mark is Mark.CHANNEL:
            self._read_channel(cursor)
        elif mark is Mark.THINK and not self._opening:
            self._thinking = True
        elif mark is Mark.THINK_END and self._thinking and not is_quoted(cursor):
            self._thinking = self._in_call = False
            self._fences, self._fenced_turn = Fences(), None
        elif mark is Mark.TEXT or self._fences.open:
            if mark is Mark.TURN:
                self._read_fenced_turn(cursor)
        elif self._in_call and cursor.marker not in _AWAITS_TOOL:
            self._in_call = mark is not Mark.CALL_END
        elif mark in (Mark.ROLE, Mark.LABEL):
            return self._read_line(cursor, mark, truncated)
        elif not (is_quoted(cursor) or _is_ordinary(cursor, mark)):
            return self._read_marker(cursor, mark)
        return None

    def _read_channel(self, cursor: Cursor) -> None:
        """The word is a channel's name if a sentence follows it, on the next line or glued to it."""
        again = cursor.ahead(r"(?:\n(?:t(?:h(?:o(?:u(?:g(?:ht?)?)?)?)?)?)?){0,4}").rpartition("\n")[0]
        gap = again + "\n" if cursor.peek() == "\n" else ""
        opening = cursor.ahead(r"[^\n]{0,24}", len(gap))
        if starts_sentence(opening) and not opening[0].islower() and "\nthought\n" not in self._prompt:
            cursor.skip(len(gap))
            self._note_leak(cursor, Mark.CHANNEL, is_noise=True)

    def _read_fenced_turn(self, cursor: Cursor) -> None:
        if not self._fenced_turn and "runaway" in self._kinds and not is_quoted(cursor) and not cursor.ends_reply():
            self._fenced_turn = cursor

    def _is_shown(self, cursor: Cursor) -> bool:
        """A template is shown from a marker that opens a turn, and a runaway starts with one that ends it."""
        return not _ENDS_TURN.search(cursor.marker) or cursor.marker in self._prompt or self._prompt.asks_for(TOKENS)

    def _read_marker(self, cursor: Cursor, mark: Mark) -> Finding | None:
        self._in_call = mark is Mark.CALL
        if self._in_call and self.call_at is None:
            self.call_at = cursor.span[0]
        # An example starts with a marker that opens a turn, and a runaway with one right after the answer.
        may_be_example = self._shown < _REQUESTED_MARKERS and (self._shown or not cursor.line.endswith(_SENTENCE_ENDS))
        topic = TEMPLATES if mark is Mark.TURN else TOKENS
        is_padding = mark is Mark.RESERVED and self._is_requested_padding(cursor.marker)
        if cursor.marker in self._prompt or is_padding or (may_be_example and self._prompt.asks_for(topic)):
            self._shown += 1
            return None
        is_noise = mark is Mark.RESERVED or (not self._opening and skip_header(cursor, mark))
        if mark is Mark.TURN and not is_noise:
            if is_noise := cursor.ends_reply():
                cursor.skip(len(cursor.ahead(r"\s*")))
            elif "runaway" in self._kinds:
                return _runaway(cursor, "the text goes on after the role marker")
        self._note_leak(cursor, mark, is_noise=is_noise)
        return None

    def _is_requested_padding(self, marker: str) -> bool:
        if not any(name in marker.lower() for name in ("pad", "unk")) or not self._prompt.asks_for(PADDING_TOKENS):
            return False
        return self._shown < max(_REQUESTED_MARKERS, self._prompt.items)

    def _read_line(self, cursor: Cursor, mark: Mark, truncated: bool) -> Finding | None:
        if mark is Mark.ROLE and cursor.peek() != "\n":
            if self._opening and "runaway" in self._kinds and self._turns.is_glued_to_turn(cursor):
                return _runaway(cursor, "an invented turn starts at")
            cursor.skip(1 - len(cursor.marker))  # lex the word again: it may be "assistantfinal"
            return None
        if not self._opening:
            if cursor.marker == "\nassistant" and not self._prompt.asks_for(DIALOGUE):
                self._note_leak(cursor, mark, is_noise=skip_header(cursor, mark))
            self._turns.note_first_line(cursor)
            return None
        if mark is Mark.ROLE:
            invented = self._turns.follows_role(cursor)
        else:  # reasoning often restates the conversation with labels
            restating = self._is_reasoning or self._thinking
            invented = not restating and self._turns.follows_label(cursor, self._opening, truncated)
        return _runaway(cursor, "an invented turn starts at") if invented and "runaway" in self._kinds else None

    def _note_leak(self, cursor: Cursor, mark: Mark, *, is_noise: bool) -> None:
        if "leak" in self._kinds:
            self.leak = self.leak or describe_leak(cursor, mark)
            if is_noise and self._keeps_noise:
                self.noise.append(cursor.span)
        if is_noise and not self._opening:
            self._opening_read = cursor.span[1]


def _is_ordinary(cursor: Cursor, mark: Mark) -> bool:
    """Whether these characters have an everyday meaning where they stand."""
    if cursor.marker == "assistant":
        if cursor.peek() != "\n":
            return not (cursor.line.endswith(("!", "?", "。")) or _SENTENCE_BEFORE.search(cursor.line))
        is_glued = cursor.line[-1:].isalnum() and not cursor.line.lower().endswith(("home", "voice", "ai", "\\n"))
        return not (cursor.line.endswith(_SENTENCE_ENDS) or (is_glued and cursor.peek(2).isupper()))
    if cursor.marker in ("</function>", "</invoke>") or (cursor.marker == "</s>" and "<s>" in cursor.line):
        return True
    # A reserved token can fall anywhere in a sentence, so it is a mention only when called a token.
    return is_mentioned(cursor) and (mark is not Mark.RESERVED or cursor.ahead(r" ?[a-z]{0,5}") == " token")


def _runaway(cursor: Cursor, reason: str) -> Finding:
    return Finding("runaway", cursor.span[0], cursor.read_to, f"{reason} {excerpt(cursor.marker.strip())}")
