"""Runaways that show no marker: a turn invented after a bare role name or a speaker's label.

A bare `user` or `assistant` line counts once a sentence follows it. A label such as `User:` counts once the other
side answers, or at once if the prompt is in that format. An unanswered label, or a role name glued to a message,
counts next to a question or directly after a full stop. None counts after a lead-in such as "For example:".
"""

import re

from rerail.guard.detection.markup.cursor import Cursor
from rerail.guard.detection.markup.markers import ANSWERING_LABELS, ASKING_LABELS, QUESTION_LABELS
from rerail.guard.detection.prompt import DIALOGUE, ROLES, TEMPLATES, Prompt

_QUESTION_ENDS = ("?", "？", "か。")
_SENTENCE_ENDS = (".", "!", "。", "！", *_QUESTION_ENDS)
_REQUESTED_TURNS = 40  # of a dialogue that the user asks for
_ROLE_LINES = r"\s{0,8}(?:(?:user|assistant|system|model)\n\s{0,8}){0,4}"
_SENTENCE = re.compile(r"\w\W+\w+\W+\w|\w[.?!。？！]|[\u0e00-\u0e7f\u3040-\u9fff]{5}")
_ANSWER = "|".join(label if "#" in label else "\n" + label for label in ANSWERING_LABELS)
_OPEN_TURN = re.compile(rf"(?:{_ANSWER})\Z", re.IGNORECASE)
_BARE_ANSWER = ("a:", "answer:", "答案：", "回答：", "ответ:")
# After a lead-in, a heading or a list of single words, such a line is part of what the reply says.
_LEAD_IN = re.compile(
    r"(?:[:：]\W{0,3}|\n(?:#.*|\*\*.*\*\*|[-=]{3,})|(?::\s*|\n\w+)\n\w+"
    r"|\b(?:example|sample|like this|following|for instance|dialogue|transcript|exchange)\b.{0,60})\Z",
    re.IGNORECASE,
)
_REST_OF_NAME = re.compile(r"[A-Za-z]+(?:[:=(.\[]| [=:])|(?:Name|I[dD]|Data|Input|Agent|Info|Type|Role|Email)\b")
_DESCRIPTION = re.compile(r"\s*(?:the|an?|any\w*|your) ")
_FIELD = re.compile(r"^\W{0,4}\w[\w ]{0,20}[:：]\W{0,3}\w", re.MULTILINE)


def starts_sentence(text: str) -> bool:
    return text[:1].isalnum() and _SENTENCE.search(text) is not None


class Turns:
    """Judges the lines that look like the start of another turn."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._is_script = False  # the reply has shown such a line as part of what it says
        self._requested = 0

    def follows_role(self, cursor: Cursor) -> bool:
        """Whether an invented turn follows this bare role name."""
        role = cursor.marker.strip()
        if self._is_expected(cursor):
            return False
        header = cursor.ahead(_ROLE_LINES + r"[^\n]{0,24}")
        *roles, opening = header.split("\n")
        if not _SENTENCE.search(opening):  # as short as "Thanks": it takes a reply to make it a turn
            return role == "user" and cursor.ahead(r"\s{0,8}[a-z]{0,10}", len(header)).strip() == "assistant"
        if role in ("user", "assistant") or "user" in roles or opening.startswith("You are"):
            return True
        self._is_script = role == "system"  # a heading, so the other roles will be headings too
        return False

    def follows_label(self, cursor: Cursor, opening: str, truncated: bool) -> bool:
        """Whether this label starts an invented turn, in a reply that began with `opening`."""
        label, request = cursor.marker.strip(), self._prompt.request
        if label in QUESTION_LABELS:  # quizzes and FAQs have these too, but do not open with an answer
            answering = opening.lower().startswith(_BARE_ANSWER) or request.endswith(_BARE_ANSWER)
            return answering and not self._is_expected(cursor)
        if _OPEN_TURN.search(request[-20:]):
            return True  # the prompt is in this format, and left one turn to fill
        if self._is_expected(cursor) or label not in ASKING_LABELS or self._prompt.has_label(label):
            return False
        turn = cursor.ahead(rf"(?s:(?!{_ANSWER}).){{0,600}}")
        if len(turn) < 600 and not cursor.ends_reply(len(turn)):
            return True  # both sides speak
        if cursor.marker[0] != "\n" and cursor.line.endswith(_SENTENCE_ENDS):
            return True  # nobody writes a label with no space before it
        if len(turn) == 600:
            return False
        return not turn.strip() or (truncated and "?" in turn) or _is_last_word(cursor, turn)

    def is_glued_to_turn(self, cursor: Cursor) -> bool:
        """Whether a message follows this role name on its line. Only a question tells that from `userName is`."""
        before = cursor.before.rstrip()
        if cursor.marker not in ("\nuser", "\nassistant") or not before.endswith(_SENTENCE_ENDS):
            return False
        first = cursor.peek(1 if cursor.peek() == " " else 0)
        if not (first.isupper() or first >= "\u3040"):
            return False
        line = cursor.ahead(r"[^\n]{0,120}").strip()
        has_question = before.endswith(_QUESTION_ENDS) or line.endswith(_QUESTION_ENDS)
        is_name = _REST_OF_NAME.match(line) or cursor.marker[1:] + line[:4] in self._prompt
        return has_question and starts_sentence(line) and not is_name and not self._is_expected(cursor)

    def note_first_line(self, cursor: Cursor) -> None:
        """A reply that opens with the user's part is a script."""
        self._is_script |= cursor.marker.strip() in (*ASKING_LABELS, "user", "system")

    def _is_expected(self, cursor: Cursor) -> bool:
        """Whether the reply has introduced such lines, or the user has asked for them."""
        if _LEAD_IN.search(cursor.before.rstrip()):
            self._is_script = True
        if not self._is_script and any(map(self._prompt.asks_for, (DIALOGUE, TEMPLATES, ROLES))):
            self._requested += 1
            return self._requested <= _REQUESTED_TURNS
        return self._is_script


def _is_last_word(cursor: Cursor, turn: str) -> bool:
    """Whether a turn that nobody answers is a message, and not one field of a form."""
    before = cursor.before.rstrip()
    if not before.endswith(_SENTENCE_ENDS) or _FIELD.search(turn.strip().partition("\n")[2]):
        return False
    if _FIELD.match(before.rpartition("\n")[2]) or _DESCRIPTION.match(turn) or not starts_sentence(turn.strip()):
        return False
    return (
        cursor.marker not in ("\nUser:", "\nHuman:")
        or before.endswith(_QUESTION_ENDS)
        or turn.rstrip().endswith(_QUESTION_ENDS)
    )
