"""Arms, as people write them."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from msgspec import Struct, structs

from rerail.guard.healing.policy import Mode
from rerail.guard.wire.events import Json
from rerail.proxy.client import base_url
from rerail.report import Rate
from rerail.tools.errors import ToolError

_COUNT = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+) ?/ ?(\d{1,3}(?:,\d{3})+|\d+)")
_SETTING = re.compile(r"[A-Za-z_]\w*=")
_BETWEEN_SETTINGS = re.compile(rf"[,\s]+(?={_SETTING.pattern})")
_NOT_A_FIELD = {
    **dict.fromkeys(("n", "stream", "messages", "prompt"), "compare sets that itself."),
    **dict.fromkeys(("key", "api_key", "key_env"), "give a server its key as URL,key_env=VARIABLE."),
    **dict.fromkeys(("guard", "mode"), "an arm with a guard is written mode=heal."),
    "model": "name it with --model, or in an arm.",
}


class Arm(Struct, frozen=True, omit_defaults=True):
    """All that is recorded of an arm."""

    name: str
    url: str
    model: str = ""
    mode: Mode = "off"
    changes: Json = {}
    engine: str = ""
    checkpoint: str = ""  # behind the model's name, as far as the server tells


class Live(NamedTuple):
    arm: Arm
    key: str | None


class Published(NamedTuple):
    name: str
    limited: Rate


def parse_arms(texts: Sequence[str], model: str | None, key: str | None) -> list[Live | Published | Path]:
    """Settings alone change the first server's arm. `key` goes to that server, and to no other."""
    arms: list[Live | Published | Path] = []
    first: Live | None = None
    for text in map(str.strip, texts):
        if count := _COUNT.fullmatch(text):
            arms.append(_published(text, *(int(number.replace(",", "")) for number in count.groups())))
        elif "://" in text.partition("=")[0]:
            url, *settings = _BETWEEN_SETTINGS.split(text)
            own_key = key if _origin(url) == _origin(first.arm.url if first else url) else None
            arms.append(live := _changed(Live(Arm("", url, model or ""), own_key), settings, url.partition("://")[2]))
            first = first or live
        elif os.path.isfile(text):  # noqa: PTH113 (a Path raises at a long name)
            arms.append(Path(text))
        elif not _SETTING.match(text):
            raise ToolError(
                f"{text} is not an arm. Give a URL such as http://127.0.0.1:8080, a change such as "
                "presence_penalty=0.3, a file from --save, or a count such as 73/21504."
            )
        elif first:
            arms.append(_changed(first, _BETWEEN_SETTINGS.split(text)))
        else:
            raise ToolError("A change needs a server: put a URL before it, or write the arm as URL,NAME=VALUE.")
    return arms


def request_fields(settings: Iterable[str]) -> Json:
    """From NAME=VALUE, where a value is JSON or else text."""
    fields = {}
    for setting in settings:
        name, _, value = setting.partition("=")
        if not _SETTING.match(setting) or not value:
            raise ToolError(f"{setting} is not of the form NAME=VALUE, such as temperature=0.6.")
        if name in _NOT_A_FIELD:
            raise ToolError(f"{name} cannot be set in the request: {_NOT_A_FIELD[name]}")
        fields[name] = _value(value)
    return fields


def _changed(base: Live, settings: list[str], server: str = "") -> Live:
    given = {setting.partition("=")[0]: setting for setting in settings}
    name, variable = (given.pop(own, "").partition("=")[2] for own in ("name", "key_env"))
    name = name or " ".join([server.rstrip("/"), *given.values()]).strip() or base.arm.name
    model, mode = (given.pop(own, "").partition("=")[2] for own in ("model", "mode"))
    if mode and mode not in get_args(Mode):
        raise ToolError(f"mode={mode} is not one of {', '.join(get_args(Mode))}.")
    if variable and not os.environ.get(variable):  # not quoted, since it may be the key itself
        raise ToolError("key_env must name a variable that holds a key, and that one is not set.")
    arm = structs.replace(
        base.arm,
        name=name,
        model=model or base.arm.model,
        mode=mode or base.arm.mode,
        changes=base.arm.changes | request_fields(given.values()),
    )
    return Live(arm, os.environ[variable] if variable else base.key)


def _published(text: str, limited: int, replies: int) -> Published:
    if not replies or limited > replies:
        raise ToolError(f"{text} is not a count. Write length-limited replies over all replies, as in 73/21504.")
    return Published(text, Rate(limited, replies))


def _origin(url: str) -> str:
    try:
        return str(base_url(url).origin())
    except ValueError as error:
        raise ToolError(f"Cannot use that URL: {error}.") from None


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except (ValueError, RecursionError):
        return text
