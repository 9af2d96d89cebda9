"""The options of `rerail serve`: the guard's own, and those of the server around it."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from rerail.embed.config import read_config
from rerail.guard.options import Options, SettingsError, check_url, known_keys, parse
from rerail.guard.wire.events import Json


class Settings(Options, kw_only=True):
    upstream: str
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 7245
    timeout: Annotated[float, Meta(gt=0)] = 1800
    expose_admin: bool = False
    db: str | None = None
    retention: Annotated[float, Meta(gt=0)] | None = None  # None keeps the database's own
    record: bool = False
    replica: str | None = None
    log_format: Literal["text", "json"] = "text"
    token: str | None = None
    api_key: str | None = None
    on_sick: str | None = None
    workers: Annotated[int, Meta(gt=0, le=256)] = 1
    drain: Annotated[float, Meta(gt=0)] = 120

    def check(self) -> None:
        check_url("upstream", self.upstream)
        super().check()


def load(config: Path | None, options: Json) -> Settings:
    """The options win over the file. Raises `SettingsError`."""
    values = (known_keys(read_config(config), Settings, str(config)) if config else {}) | options
    if "upstream" not in values:
        raise SettingsError("Name the server to guard, as in: rerail serve http://127.0.0.1:8080")
    return parse(values, Settings, f"the options or {config}" if config else "the options")
