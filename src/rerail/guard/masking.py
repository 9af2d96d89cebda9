"""Makes text safe to log, store or put in a report: keys are masked, and control characters spelt out."""

import re
from collections.abc import Iterable
from typing import Any

from rerail.guard.prefix import shared_length

MASK = "[masked]"
SECRET_NAME = r"(?:api[_-]?key|(?:access|private|secret|account)[_-]?key|secret|passw(?:or)?d|passphrase|pwd|token)"
_DATA_URL = re.compile(r"data:[\w/+.-]*;base64,[\w+/=-]*", re.ASCII)
_SECRET_FIELD = re.compile(rf"(?:{SECRET_NAME}|authorization|cookie|cache_salt)$", re.IGNORECASE)
_DEEPEST = 100  # levels of JSON
_SHORTEST_KEY = 8  # a dummy such as "none" is also a word
_MARGIN = 4000  # characters around an excerpt, so that a key which reaches into it is seen whole

# The group is kept, and the rest is the secret.
_SECRETS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"()-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----(?>(?:[^-]++|-(?!----))*)(?:-----END [A-Z ]{0,40}-----)?",
        r"()(?<![A-Za-z0-9])(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|npm_|pypi-|gsk_|xai-|nvapi-)"
        r"(?=[\w-]{0,80}[\dA-Z]|[a-z]{20})[\w-]{16,}",
        r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{30,}|ya29\.[\w-]{20,})",
        r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
        r"(?i)(\bbearer +|\bauthorization\W{1,5}(?:basic|token) +)(?=[a-z]{0,40}[\d_=-]|[a-z]{20})[\w.~+/=-]{8,}",
        r"(://[^\s/:@]{0,64}:)[^\s/@]{1,128}(?=@)",
        r"(hooks\.slack\.com/services/)[\w/]+",
        rf"""(?i)({SECRET_NAME}\\?["']? ?[:=] ?\\?["'])[^\s"'\\]{{6,}}(?=\\?["'])""",
        # Without quotes it may be code, such as `token = next_token`: only a setting or a value with a digit counts.
        r"""((?:KEY|SECRET|PASSWORD|PASSWD|TOKEN)=)(?![$<{\[])[^\s"'\\]{4,}""",
        rf"""(?i)({SECRET_NAME}(?: ?[:=] ?| is | ))(?=[^\s"'\\]{{0,40}}\d)[\w+/=!@#%^*~.-]{{8,}}+(?![(\[])""",
    )
]


def masked(text: str, keys: Iterable[str] = ()) -> str:
    """Masks the given keys, and whatever has the shape of one."""
    for key in keys:
        text = text.replace(key, MASK)
    for secret in _SECRETS:
        text = secret.sub(rf"\1{MASK}", text)
    return text


def masked_json(value: Any, keys: tuple[str, ...] = (), field: str = "", depth: int = 0) -> Any:
    """Masks every string in decoded JSON, and the whole of one whose field has a secret's name. Images stay whole."""
    if depth > _DEEPEST or (isinstance(value, str) and _SECRET_FIELD.search(field)):
        return MASK
    if isinstance(value, str):
        return value if _DATA_URL.fullmatch(value) else masked(value, keys)
    if isinstance(value, dict):
        return {name: masked_json(item, keys, name, depth + 1) for name, item in value.items()}
    return [masked_json(item, keys, field, depth + 1) for item in value] if isinstance(value, list | tuple) else value


def keys_in(headers: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Finds a client's own keys in its request's headers."""
    offered = (value.rpartition(" ")[2] for name, value in headers if _SECRET_FIELD.search(name))
    return tuple(key for key in offered if len(key) >= _SHORTEST_KEY)


class Excerpt:
    """The text around an index. It is masked before it is cut, since a cut could hide the start of a key."""

    def __init__(self, text: str, index: int, keys: tuple[str, ...] = ()) -> None:
        left, right = map(well_formed, (text[max(0, index - _MARGIN) : index], text[index : index + _MARGIN]))
        self._plain, self._masked = left + right, masked(left + right, keys)
        self._index = shared_length(masked(left, keys), self._masked)

    def sides(self, before: int = 120, after: int = 240) -> tuple[str, str]:
        """Returns that many characters before the index and after it."""
        return self._masked[max(0, self._index - before) : self._index], self._masked[self._index :][:after]

    def mask_quotes(self, message: str) -> str:
        """Masks the pieces of keys that a message quotes from this text."""

        def checked(word: re.Match[str]) -> str:
            return MASK if word[0] in self._plain and word[0] not in self._masked else word[0]

        return re.sub(r"\\.|[\w+/=-]{6,}", checked, masked(message))


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which no file or database takes."""
    return text.encode(errors="replace").decode()


def printable(text: str, keep: str = "") -> str:
    """Spells out control characters, but for those in `keep`, so that text cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)
