"""What the last text of a reply shows: a repetition that the engine stopped, or a tool call left as text."""

import re
from os.path import commonprefix
from typing import NamedTuple

from rerail.guard.wire.request import ClientRequest

_TAIL, _LONGEST_PERIOD = 8000, 2000  # characters
_CALL_HEADER = 200  # characters of markup in which the tool's name is expected
_ENDS_IN_MARKUP = re.compile(r"[>}\]]\s*\Z")
_ONLY_SHOWN = re.compile(
    r"\b(?:examples?|for instance|e\.g|looks? like|would (?:be|look|call|use|run)|syntax|format|approv|confirm"
    r"|(?:do not|don't|never|without) (?:actually )?(?:run|call|execut|invok|us[ei])"
    r"|(?:only|just) (?:show|print|write))",
    re.IGNORECASE,
)


class Repetition(NamedTuple):
    onset: int  # where the second copy begins
    copies: int


def final_repetition(text: str) -> Repetition:
    """Finds the longest run of exact copies at the end of a text."""
    backwards, best = text[-_TAIL:][::-1], Repetition(len(text), 1)
    for period in range(1, min(_LONGEST_PERIOD, len(backwards) // 2) + 1):
        run = len(commonprefix([backwards, backwards[period:]]))  # noqa: RUF071 (these are not paths)
        if run >= period and len(text) - run < best.onset:
            best = Repetition(len(text) - run, 1 + run // period)
        if run + period == len(backwards):
            break
    return best


def tool_called_in_text(text: str, call_at: int, request: ClientRequest) -> str | None:
    """Names the tool that the markup at `call_at` calls, unless the model only shows or quotes that call."""
    markup, introduction = text[call_at:].strip(), text[max(0, call_at - _CALL_HEADER) : call_at]
    if not _ENDS_IN_MARKUP.search(markup[-20:]) or markup in request.prompt:
        return None
    if _ONLY_SHOWN.search(introduction) or _ONLY_SHOWN.search(request.last_user_message[-1000:]):
        return None
    return max((name for name in request.tools if name in markup[:_CALL_HEADER]), key=len, default=None)
