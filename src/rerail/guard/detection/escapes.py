"""Tool arguments are raw JSON, and content often quotes some. Rules judge the text that it stands for."""

import re

_ESCAPE = re.compile(r'\\(?:u([0-9a-fA-F]{4})|([nt"\\])(?!(?:ext|imes|heta|eq|abla)))')
_SIMPLE = {"n": "\n", "t": "\t", '"': '"', "\\": "\\"}


def unescape(text: str) -> str:
    """Undo JSON's escapes in any piece of text, leaving the commonest LaTeX commands alone."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else _SIMPLE[match[2]], text)
