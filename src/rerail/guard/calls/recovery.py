"""Finds the calls that an engine's parser has left in a reply's text."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from rerail.guard.calls.call import Offer, ToolCall
from rerail.guard.calls.conversion import converted
from rerail.guard.calls.formats import OPENER, Written, name_at, read_calls
from rerail.guard.calls.intent import is_copied, is_only_shown, is_quoted
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of

MAX_TEXT, MAX_CALLS = 2**20, 128  # characters of a channel, and calls in it
_MAX_OPENERS = 16
_REASONING_END = re.compile(r"</(?:\w+:)?think>|\[/THINK\]|<channel\|>|<\|close\|>think<\|sep\|>")


class TextCalls(NamedTuple):
    """Calls that end a text. If their markup cannot be read, `error` says why, and the one call has it as arguments."""

    start: int
    calls: list[ToolCall]
    error: str = ""


def calls_in_text(
    text: str, offer: Offer, history: Callable[[], Sequence[Json]], *, allows_bare: bool
) -> TextCalls | None:
    """Returns the calls to offered tools that end a text, if the model meant to make them.

    `history` gives the request's chat messages, and is called only for such a text.
    """
    if len(text) > MAX_TEXT or not text.rstrip().endswith((">", "}", "]")) or not (found := _final_markup(text)):
        return None
    opener, before, written, error = found
    start, bare = opener.start(), opener["bare"] is not None
    if error and not (written or bare):
        written = [Written(name_at(text, start), {}, text[start:])]
    elif error or (bare and not (allows_bare and all(_has_only_known_keys(call, offer) for call in written))):
        return None
    names = {call.name for call in written}
    if not (names and all(offer.allows(offer.spelled(name)) for name in names) and (offer.parallel or not written[1:])):
        return None

    messages = history()
    asked = next((text_of(m.get("content")) for m in reversed(messages) if m["role"] == "user"), "")
    if is_only_shown(before, asked, bare=bare) or is_copied((call.source for call in written), names, messages):
        return None
    if error:
        return TextCalls(start, [ToolCall(written[0].name, text[start:])], error)
    return TextCalls(start, [_as_call(call, offer) for call in written])


def _final_markup(text: str) -> tuple[re.Match[str], str, list[Written], str] | None:
    """Finds the first call that is not quoted. Gives the answer before it, the calls from it on, and any error.

    A later one never counts, since it may be an argument of the first. Only the end of reasoning starts afresh.
    """
    for opener in islice(OPENER.finditer(text), _MAX_OPENERS):
        before = _REASONING_END.split(text[: opener.start()])[-1]
        written: list[Written] = []
        error = ""
        try:
            written.extend(islice(read_calls(text, opener.start()), MAX_CALLS + 1))
        except ValueError as unreadable:
            error = str(unreadable)
        if len(written) > MAX_CALLS or (not error and is_quoted(before)):
            return None
        if not error or not (is_quoted(before) or _REASONING_END.search(text, opener.start())):
            return opener, before, written, error
    return None


def _has_only_known_keys(call: Written, offer: Offer) -> bool:
    """A tool's definition has a name and parameters too."""
    schema = offer.schemas.get(call.name)
    known = schema.get("properties") if isinstance(schema, dict) else None
    return call.arguments.keys() <= set(known if isinstance(known, dict) else ())


def _as_call(call: Written, offer: Offer) -> ToolCall:
    name = offer.spelled(call.name)
    return ToolCall(name, json.dumps(converted(call.arguments, offer.schemas[name]), ensure_ascii=False))
