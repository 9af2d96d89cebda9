"""Tells prose from text that must be exact. A penalty ends a loop in prose, but spoils a path, a number or a copy."""

import re

from rerail.guard.wire.request import ClientRequest

_RECENT = 1500  # characters that show what is being written
_SHINGLE = 20
_CODE = re.compile(r"[`{}\[\]=_\\|]|\w[(/<>]\w|\w\.[a-z]{1,4}\b|\);|\d ?[-+*×/] ?\d|^(?: {4}|\t)\w", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\n\d])\d+")  # not the number of a list's item
_MARKUP = re.compile(r"<[|｜/]?[\w|｜▁]+>|\[/?INST\]")  # of a raw prompt's template, or of reasoning
_ASKS_FOR_EXACT = re.compile(
    r"\b(?:cop(?:y|ied)|verbatim|exactly|quote|extract|renam|replace|edit|correct|proofread|code|function|script|command"
    r"|json|yaml|csv|sql|calculat|comput|solve|sum of|how (?:many|much))",
    re.IGNORECASE,
)


def must_be_exact(request: ClientRequest, text: str) -> bool:
    """Whether a reply that begins with `text` is, or may go on to, a call, code, figures or a copy from the prompt."""
    if request.tools or request.structured:
        return True
    asked = _MARKUP.sub("", request.last_user_message[-_RECENT:])
    recent = _MARKUP.sub("", text[-_RECENT:])
    if _ASKS_FOR_EXACT.search(asked) or _CODE.search(asked) or "```" in text:
        return True
    return _is_technical(asked) or _is_technical(recent) or _is_copied(recent, request.prompt)


def _is_technical(text: str) -> bool:
    return len(_CODE.findall(text)) + len(_NUMBER.findall(text)) > 2 + len(text) / 100


def _is_copied(text: str, prompt: str) -> bool:
    pieces = {text[start : start + _SHINGLE] for start in range(0, len(text) - _SHINGLE, _SHINGLE)}
    return sum(piece in prompt for piece in pieces) > max(1, len(pieces) / 4)
