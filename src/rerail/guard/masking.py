"""Keys and passwords, masked before text goes into a report or a calibration set."""

import re
from typing import Any

MASK = "[masked]"
SECRET_NAME = r"(?:api[_-]?key|(?:access|private|secret|account)[_-]?key|secret|passw(?:or)?d|passphrase|pwd|token)"
_SECRET_FIELD = re.compile(f"{SECRET_NAME}$", re.IGNORECASE)
_DEEPEST = 100  # levels of JSON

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


def masked(text: str) -> str:
    for secret in _SECRETS:
        text = secret.sub(rf"\1{MASK}", text)
    return text


def masked_json(value: Any, field: str = "", depth: int = 0) -> Any:
    """Masks every string in decoded JSON, and the whole of one whose field has a secret's name."""
    if depth > _DEEPEST:
        return MASK
    if isinstance(value, str):
        return MASK if _SECRET_FIELD.search(field) else masked(value)
    if isinstance(value, dict):
        return {key: masked_json(item, key, depth + 1) for key, item in value.items()}
    return [masked_json(item, depth=depth + 1) for item in value] if isinstance(value, list | tuple) else value
