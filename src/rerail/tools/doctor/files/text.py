"""A file that the user names, as text."""

import re
from pathlib import Path

from rerail.tools.errors import ToolError
from rerail.tools.logs.files import File

_NOT_TEXT = re.compile("\ufffd|\0+")
FENCED = re.compile(r"^[ \t]*(?:```|~~~)[^`\n]*\n(.*?)(?:```|~~~)[ \t]*$", re.M | re.S)


def read_text(path: Path, megabytes: int = 64, *, errors: str = "strict") -> str:
    """Reads a UTF-8 file, compressed or not. Raises ToolError if it is unreadable, empty or too large."""
    most = megabytes << 20
    try:
        with File(path).opened(lambda _: None) as stream:
            data = stream.read(most + 1)
    except Exception as error:  # the system and each decompressor have errors of their own
        raise ToolError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > most:
        raise ToolError(f"{path} is over {megabytes} MB. Cut it down to the part that matters.")
    not_utf8 = ToolError(f"{path} is not UTF-8 text. Save it as UTF-8, or convert it with iconv -t UTF-8.")
    try:
        text = data.decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise not_utf8 from None
    if len(_NOT_TEXT.findall(text[:1000])) > len(text[:1000]) // 8:
        raise not_utf8
    text = text.replace("\0", "")  # the hole that rotation leaves in a log
    if not text.strip():
        raise ToolError(f"{path} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def unfenced(text: str) -> str:
    """Returns the code blocks of something pasted from an issue, or else all of it."""
    return "".join(FENCED.findall(text)) or text
