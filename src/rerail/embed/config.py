"""Reads options from a TOML file and from `RERAIL_*` variables."""

import os
import tomllib
from pathlib import Path

from rerail.guard.options import Options, SettingsError
from rerail.guard.wire.events import Json

_LISTS = {"kinds": "RERAIL_KIND", "markers": "RERAIL_MARKER"}  # named after the flags, which may be repeated
_BOOLEANS = dict.fromkeys(("yes", "y", "t", "on"), "true") | dict.fromkeys(("no", "n", "f", "off"), "false")


def read_config(path: Path) -> Json:
    """Raises `SettingsError`."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. Check the path of --config.") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}.") from None


def read_variables() -> Json:
    """Returns the guard's options among the variables, which `rerail serve` reads in the same way."""
    values: Json = {}
    for name in Options.__struct_fields__:
        if value := os.environ.get(_LISTS.get(name, f"RERAIL_{name.upper()}"), "").strip():
            if isinstance(getattr(Options(), name), bool):
                value = _BOOLEANS.get(value.lower(), value)
            values[name] = value.split() if name in _LISTS else value
    return values
