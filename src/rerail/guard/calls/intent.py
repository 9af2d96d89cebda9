"""Tells a call that the model means to make from one that it quotes, shows or copies."""

import re
from collections.abc import Iterable, Sequence

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of

_INTRODUCTION, _REQUEST = 300, 4000  # characters that are read of the text before a call, and of the user's message

_FENCE = re.compile(r"```+|^ {0,3}~~~+", re.M)
_QUOTING_LINE = re.compile(r"\A(?:\s*>|    |\t|\s*(?:[-*#]+|\d+\.) +\Z)|(?:[^\W\d],? |[\"'“‘«„「(])\Z")
_OPEN_ELEMENT = re.compile(r"(?:<(?:pre|code|blockquote|example|quote)\b[^<>]*>|<!--|\"\"\"|''')\s*\Z")
_LAST_SENTENCE = re.compile(r"(?<=[.!。！])\s+(?=[A-Z])|(?<=[。！])(?=.)|\n\n")

_SHOWS = re.compile(
    r"\b(?:examples?|for instance|e\.g|samples? (?:call|output)|illustrat|demonstrat|hypothetical|dry.run|verbatim"
    r"|looks? like|like (?:this|so)|would(?! like)|I['’]d(?! like)|I could|you(?:['’]d| can| could| may| might| should)"
    r"|(?:call|this|following|the) (?:syntax|format|template)(?: is|:| for| of)|(?:here is|here['’]s) (?:how|what)"
    r"|approv|permission to|(?:you|please|to be) confirm|your confirmation|(?:shall|should|may) I\b"
    r"|if you (?:want|agree)|(?:not|n['’]t|never|without) (?:actually |going to |be )?"
    r"(?:run|call|execut|invok|send|mak|follow)|ejemplo|exemple|exemplo|esempio|beispiel|например|пример)"
    r"|例如|示例|例子|比如|例えば|예시|예를",
    re.I,
)
_ANNOUNCES = re.compile(
    r"\b(?:let me|let['’]s|I['’]ll|I will|I(?:['’]m| am) (?:going to|now)|I need to)\b"
    r"(?! (?:\w+ )?(?:show|print|quote|repeat|explain|paste|give|provide|draft))"
    r"|\A\W*(?:now|next|first|calling|checking|running|reading|searching)\b|让我|我来|我将|我先|现在",
    re.I,
)
_A_CALL = r"(?:(?:tool|function)[ _-]?calls?|(?:a|the|that|your) call|markup|raw (?:json|xml|text))"
_ASKS_TO_SEE = re.compile(
    r"\b(?:(?:not|n['’]t|never|without)(?: actually| really)? (?:run|call|execut|invok|send|us[ei]|mak)\w*"
    r"(?: (?:it|them|that|this|any\w*|yet|(?:a |the |your )?(?:\w+ )?(?:tools?|functions?|calls?))\b|[.,;!]|\Z)"
    r"|(?:only|just) (?:show|print|display|output|describe)|dry.run|as (?:plain )?text|would you (?:call|send|use|run)"
    rf"|(?:show|print|example|write|draft|what|how|repeat|quote)\b[^.?!\n]{{0,60}}\b{_A_CALL}\b"
    r"|you would (?:call|send|make|use|run))|不要(?:执行|调用|运行)|don['’]t (?:run|execute|call) (?:it|any)",
    re.I,
)

_ESCAPED = re.compile(r"\\+u([0-9a-fA-F]{4})")
_LAYOUT = re.compile(r"^[ \t>#+]*+(?:\d++[\t→:|])?(?<!^)|\\++[nrt]?", re.M)
_SPACES_AND_QUOTES = str.maketrans("", "", " \t\r\n\"'")


def is_quoted(before: str) -> bool:
    """Whether what follows this text stands in a code block, a quotation or the middle of a sentence."""
    fence = ""
    for mark in _FENCE.findall(before):
        if not fence:
            fence = mark.strip()
        elif mark.strip().startswith(fence):
            fence = ""
    line = before[-_INTRODUCTION:].rpartition("\n")[2].rpartition("```")[2]
    in_quotes = line.count("`") % 2 or line.count('"') % 2
    return bool(fence or in_quotes or _QUOTING_LINE.search(line) or _OPEN_ELEMENT.search(before[-_INTRODUCTION:]))


def is_only_shown(before: str, asked: str, *, bare: bool) -> bool:
    """Whether the text before a call, or the user's last message, makes it an example or a proposal.

    A colon introduces examples in any language, and JSON with no markup is often just an answer. Both therefore need
    a sentence that announces an action.
    """
    introduction = before[-_INTRODUCTION:].strip()
    if _SHOWS.search(introduction):
        return True
    is_doubtful = bare or introduction.rstrip("*_").endswith((":", "："))
    if introduction and is_doubtful and not _ANNOUNCES.search(_LAST_SENTENCE.split(introduction)[-1]):
        return True
    return any(_ASKS_TO_SEE.search(part) for part in (asked[:_REQUEST], asked[-_REQUEST:]))


def is_copied(sources: Iterable[str], names: set[str], messages: Sequence[Json]) -> bool:
    """Whether a tool's result or a user's message has the text of one of these calls, in any layout or escaping."""
    given = (text_of(message.get("content")) for message in messages if message["role"] in ("user", "tool"))
    naming = "\0".join(_bare_text(text) for text in given if any(name in text for name in names))
    return any(_bare_text(source) in naming for source in set(sources))


def _bare_text(text: str) -> str:
    return _LAYOUT.sub("", _ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), text)).translate(_SPACES_AND_QUOTES)
