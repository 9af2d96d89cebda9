"""The options of `rerail serve`, and the TOML file that can hold them."""

import difflib
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from rerail.guard.detection import KINDS, SENSITIVITIES, Detector
from rerail.guard.engines import ENGINES
from rerail.guard.engines.client import base_url
from rerail.guard.healing import Mode, Policy
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import given

Positive = Annotated[int, Meta(gt=0)]
Hold = Literal["suspect", "all"]
LogFormat = Literal["text", "json"]
_CHOICES = {
    "mode": get_args(Mode),
    "hold": get_args(Hold),
    "log_format": get_args(LogFormat),
    "sensitivity": SENSITIVITIES,
    "engine": tuple(ENGINES),
}


class SettingsError(Exception):
    pass


class ModelSettings(Struct):
    """None leaves the server's setting in force."""

    mode: Mode | None = None
    hold: Hold | None = None
    keep_sampling: bool | None = None
    max_reasoning: Positive | None = None
    sensitivity: str | None = None
    markers: list[str] | None = None
    kinds: list[str] | None = None
    defaults: dict[str, Any] = {}  # sampling for requests that do not set it
    overrides: dict[str, Any] = {}  # sampling whatever the request says


class Settings(Struct):
    upstream: str
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 7245
    engine: str | None = None
    mode: Mode = "heal"
    hold: Hold = "suspect"
    keep_sampling: bool = False
    max_reasoning: Positive | None = None
    sensitivity: str = "normal"
    markers: list[str] = []
    kinds: list[str] = msgspec.field(default_factory=lambda: list(KINDS))
    clean_history: bool = False
    fallback: str | None = None
    fallback_model: str | None = None
    fallback_key: str | None = None
    timeout: Annotated[float, Meta(gt=0)] = 1800
    retry_share: Annotated[float, Meta(ge=0, le=1)] = 0.25
    expose_admin: bool = False
    db: str | None = None
    retention: Annotated[float, Meta(gt=0)] | None = None  # None keeps the database's own
    record: bool = False
    replica: str | None = None
    log_format: LogFormat = "text"
    token: str | None = None
    api_key: str | None = None
    on_sick: str | None = None
    workers: Annotated[int, Meta(gt=0, le=256)] = 1
    drain: Annotated[float, Meta(gt=0)] = 120
    models: dict[str, ModelSettings] = {}

    def for_model(self, model: str) -> ModelSettings:
        """Its own table, or else the first whose pattern fits."""
        fitting = (table for pattern, table in self.models.items() if fnmatchcase(model.lower(), pattern.lower()))
        return self.models.get(model) or next(fitting, None) or ModelSettings()

    def policy(self, table: ModelSettings, mode: Mode | None = None, served_model: str = "") -> Policy:
        chosen = asdict(self) | given(**asdict(table)) | given(mode=mode)
        return Policy(
            mode=chosen["mode"],
            hold_all=chosen["hold"] == "all",
            keep_sampling=chosen["keep_sampling"],
            max_reasoning=chosen["max_reasoning"],
            has_fallback=self.fallback is not None,
            sensitivity=chosen["sensitivity"],
            markers=(*self.markers, *(table.markers or ())),
            kinds=tuple(chosen["kinds"]),
            served_model=served_model,
        )


def load(config: Path | None, options: Json) -> Settings:
    """The options win over the file."""
    values = (_read(config) if config else {}) | options
    if "upstream" not in values:
        raise SettingsError("Name the server to guard, as in: rerail serve http://127.0.0.1:8080")
    try:
        settings = msgspec.convert(values, Settings, strict=False)
        _check(settings)
    except (msgspec.ValidationError, ValueError) as error:
        raise SettingsError(
            f"Bad setting{f' in the options or {config}' if config else ''}: {str(error).replace('`$.', '`')}."
        ) from None
    return settings


def _read(path: Path) -> Json:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. Check the path of --config.") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}.") from None
    values = _known_keys(values, Settings, str(path))
    if isinstance(models := values.get("models"), dict):
        for name, table in models.items():
            if isinstance(table, dict):
                models[name] = _known_keys(table, ModelSettings, f'[models."{name}"] of {path}')
    return values


def _known_keys(table: Json, known: type[Struct], where: str) -> Json:
    """Keys may be spelt as the options are, with hyphens."""
    table = {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in table.items():
        if key not in known.__struct_fields__:
            (nearest,) = difflib.get_close_matches(key.lower(), known.__struct_fields__, n=1, cutoff=0)
            hint = f"The nearest known one is {nearest!r}."
            if known is ModelSettings and isinstance(value, dict) and key[:1].isdigit():
                hint = "A model name with a dot needs quotes."
            raise SettingsError(f"Unknown key {key!r} in {where}. {hint}")
        if choices := _CHOICES.get(key):
            table[key] = str(value).lower()
            if table[key] not in choices:
                raise SettingsError(f"Unknown {key} {value!r} in {where}. Use one of {', '.join(choices)}.")
    return table


def _check(settings: Settings) -> None:
    for name, url in given(upstream=settings.upstream, fallback=settings.fallback).items():
        try:
            base_url(url)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if settings.fallback_model and not settings.fallback:
        raise ValueError("fallback_model needs a fallback URL")
    if settings.engine is not None and settings.engine not in ENGINES:
        raise ValueError(f"unknown engine {settings.engine!r}: use {', '.join(ENGINES)}")
    for table in (ModelSettings(), *settings.models.values()):
        policy = settings.policy(table)
        Detector(markers=policy.markers, kinds=policy.kinds, sensitivity=policy.sensitivity)
