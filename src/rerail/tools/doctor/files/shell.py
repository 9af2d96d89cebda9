"""Shell as people paste it, read and never run.

What only a shell can tell, such as `$(pwd)` or a variable that the text does not set, stays in its word as it was
spelt, between two `UNEXPANDED` marks. So a command can be written out again with the same meaning.
"""

import codecs
import operator
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

UNEXPANDED = "\0"
_BREAK = "\1"  # where an array or an unquoted variable splits into words

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.S)
_PROMPT = re.compile(r"^[ \t]*(?:(?:\([\w.-]+\) )?\[?[\w.-]+@[^$#\n]{1,200}[$#]|\$|PS [^>\n]{1,200}>|>) ", re.M)
_CONTINUATION = r"(?:\\|(?<=[ ])[`^])[^\S\n]*\n(?:[^\S\n]*\n(?=\s*-))*"  # the last two marks are Windows'
_APOSTROPHE = r"(?<=[a-z])'(?=(?:[stmd]|re|ve|ll)[ ])"  # in a line of prose
# Atomic groups, since Python before 3.11.5, as in Debian 12, gets possessive ones wrong.
_EXPANSION = (
    r"\$(?:\{(?>(?:[^{}\n]|\{[^{}\n]*\})*)\}|\((?>(?:[^()\n]|\((?>(?:[^()\n]|\([^()\n]*\))*)\))*)\)"
    r"|[A-Za-z_]\w*|[\d@*])"
)
_DOUBLE_QUOTED = rf'"(?>(?:{_EXPANSION}|\\.|[^"\\])*)"'
_PIECE = re.compile(
    rf"""{_CONTINUATION}|{_APOSTROPHE}|\$'(?>(?:\\.|[^'\\])*)'|'[^']*'|{_DOUBLE_QUOTED}|{_EXPANSION}"""
    r"|\\.|[^\s;&|<>()]",
    re.S,
)
_WORD = rf"(?>(?:{_PIECE.pattern})+)"
_TOKEN = re.compile(
    rf"""{_CONTINUATION}|\#[^\n]*|`\#[^`\n]*`
    |<<-?[ ]*['"]?(?P<tag>\w+)['"]?[^\n]*\n(?P<document>.*?)(?:\n\s*(?P=tag)\b|\Z)
    |[\d&]?(?:>>?&?|<)[ ]*(?:{_WORD})?
    |(?P<array>\w+\+?=)\((?P<items>(?>(?:\#[^\n]*|\s|{_WORD})*))\)
    |(?P<end>&&|\|\||[\n;&|()])
    |(?P<word>{_WORD})""",
    re.S | re.X,
)
_VARIABLE = re.compile(r"\$\{?(\w+)(?:\[[@*]\]|:?\?.*|:?[-=](.*))?\}?", re.S)
_KEYWORDS = ("if", "then", "else", "elif", "fi", "case", "esac", "do", "{")
_LONGEST_VALUE = 2**16
_ORDERS = {"-gt": operator.gt, "-ge": operator.ge, "-lt": operator.lt, "-le": operator.le}
_UNDECIDED = re.compile(r"\$\{(\w+):\?depends on a branch\}")


class Command(list[str]):
    """A command's words, with any here-document last."""

    is_conditional = False  # only a shell can tell whether it runs


@dataclass
class _Choice:
    """An open `if` or `case`. None stands for what only a shell can tell, such as any branch of a `case`."""

    runs: bool | None = False  # the current branch
    has_run: bool | None = False  # it or an earlier one

    def enter(self, is_met: bool | None) -> None:
        if self.has_run or is_met is False:
            self.runs = False
        else:
            self.runs = is_met if self.has_run is False else None
            self.has_run = is_met


def commands(text: str, variables: dict[str, str]) -> Iterator[Command]:
    """Yields each command that may run. The caller may change `variables` between two."""
    choices: list[_Choice] = []
    follows: bool | None = True  # whether the `&&` or `||` before this command lets it run
    for words, end in _simple_commands(_PROMPT.sub("", text), variables):
        _follow_keywords(words, end, choices)
        states = [follows, *(choice.runs for choice in choices)]
        if words and False not in states:
            command = Command(words)
            command.is_conditional = None in states
            yield command
        if end in ("&&", "||") and words[:1] in (["["], ["[["], ["test"]):
            follows = None if (passed := _test(words)) is None else passed == (end == "&&")
        else:
            follows = True


def _follow_keywords(words: list[str], end: str, choices: list[_Choice]) -> None:
    """Takes the keywords off the start of a command, and opens, advances or closes a choice for each."""
    while words and words[0] in _KEYWORDS:
        keyword = words.pop(0)
        if keyword in ("if", "case"):
            choices.append(_Choice())
        if keyword in ("fi", "esac"):
            del choices[-1:]
        elif keyword in ("if", "elif", "else", "case") and choices:
            choices[-1].enter(keyword == "else" or (_test(words) if end in ";\n" else None))


def _test(words: list[str]) -> bool | None:
    """Evaluates a simple `[ … ]` test. Returns None for any other command."""
    if words[:1] not in (["["], ["[["]) or UNEXPANDED in "".join(words):
        return None
    match words[1:-1]:
        case ["-n" | "-z" as test, *value] if len(value) < 2:
            return any(value) == (test == "-n")
        case [left, "=" | "==" | "-eq" | "!=" | "-ne" as test, right]:
            return (left == right) != (test in ("!=", "-ne"))
        case [left, test, right] if test in _ORDERS and re.fullmatch(r"\d{1,18} \d{1,18}", f"{left} {right}"):
            return bool(_ORDERS[test](int(left), int(right)))
    return None


def undecided(name: str) -> str:
    """Returns the value of a variable that a branch may have changed. A shell that lacks the variable stops at it."""
    return f"{UNEXPANDED}${{{name}:?depends on a branch}}{UNEXPANDED}"


def undecided_in(script: str) -> list[str]:
    return list(dict.fromkeys(_UNDECIDED.findall(script)))


def _simple_commands(text: str, variables: dict[str, str]) -> Iterator[tuple[list[str], str]]:
    """Yields each command's words, and the operator that ends it."""
    words: list[str] = []
    for token in _TOKEN.finditer(text + "\n;"):
        if token["array"]:
            items = (item for line in commands(token["items"], variables) for item in line)
            words.append(token["array"] + "".join(_BREAK + item for item in items))
        elif token["tag"]:
            words.append(token["document"])
        elif token["word"]:
            word = _PIECE.sub(lambda piece: _value(piece[0], variables, first=not piece.start()), token["word"])
            is_whole = ASSIGNMENT.match(token["word"]) or (
                not word and token["word"][0] in "'\"" and "@" not in token[0]
            )
            words += [word] if is_whole else filter(None, word.split(_BREAK))
        elif token["end"] and words:
            yield words, token["end"]
            words = []


def is_named_in(variable: str, text: str) -> bool:
    """Whether the text refers to the variable, as a POSIX shell, cmd or Kubernetes would."""
    return variable in text and bool(re.search(rf"(?:\$[{{(]?|%){re.escape(variable)}\b", text))


def shell_quoted(word: str) -> str:
    """Quotes a word for a shell, apart from what was left unexpanded in it."""
    parts = word.replace(_BREAK, " ").split(UNEXPANDED)
    return "".join(part if at % 2 or not part else shlex.quote(part) for at, part in enumerate(parts)) or "''"


def _value(piece: str, variables: dict[str, str], *, first: bool) -> str:
    """Returns what one piece of a word stands for: a character, a quoted string, an escape or an expansion."""
    if len(piece) == 1:
        return UNEXPANDED + piece + UNEXPANDED if piece == "*" or (piece == "~" and first) else piece
    if piece.startswith("$'"):
        return codecs.decode(piece[2:-1].encode("latin-1", "backslashreplace"), "unicode_escape", "replace")
    if piece[0] == "'":
        return piece[1:-1]
    if piece[0] == '"':
        return _in_double_quotes(piece[1:-1], variables)
    if piece[0] == "$":
        value = _expanded(piece, variables)
        if value is None:
            return UNEXPANDED + piece + UNEXPANDED
        return value if UNEXPANDED in value else re.sub(r"\s+", _BREAK, value)
    if piece[-1] == "\n":
        return ""
    return piece if piece[1].isalnum() else piece[1]  # C:\models keeps its backslash


def _in_double_quotes(text: str, variables: dict[str, str]) -> str:
    def replace(found: re.Match[str]) -> str:
        if found[0][0] == "\\":
            return found[0][1].strip("\n")
        value = _expanded(found[0], variables)
        return f'{UNEXPANDED}"{found[0]}"{UNEXPANDED}' if value is None else value

    return re.sub(rf'\\[$`"\\\n]|{_EXPANSION}', replace, text)


def _expanded(expansion: str, variables: dict[str, str]) -> str | None:
    found = _VARIABLE.fullmatch(expansion.removesuffix("}"))
    if not found:
        return None
    name, default = found.groups()
    value = variables.get(name)
    if not value and default is not None:
        value = _in_double_quotes(default.strip("\"'"), variables)
    return value if len(value or "") < _LONGEST_VALUE else None
