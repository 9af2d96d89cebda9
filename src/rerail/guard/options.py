"""The guard's options, which are the same in the proxy, the wrapper and the middleware."""

import difflib
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from rerail.guard.detection import KINDS, Detector
from rerail.guard.engines.identify import ENGINES
from rerail.guard.engines.server import root_url
from rerail.guard.healing.policy import DEFAULT_LAG, Mode, Policy
from rerail.guard.wire.events import Json

Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(ge=0, le=240)]
Hold = Literal["suspect", "all"]
Sensitivity = Literal["low", "normal", "high"]


class SettingsError(ValueError):
    """An option is unknown or has a bad value. The message names it, and the way out."""


class ModelOptions(Struct):
    """None leaves the general option in force."""

    mode: Mode | None = None
    hold: Hold | None = None
    lag: Seconds | None = None
    keep_sampling: bool | None = None
    max_reasoning: Positive | None = None
    max_repeats: Positive | None = None
    cut_early: bool | None = None
    sensitivity: Sensitivity | None = None
    markers: list[str] = []
    kinds: list[str] | None = None
    defaults: dict[str, Any] = {}  # sampling for requests that do not set it
    overrides: dict[str, Any] = {}  # sampling whatever the request says


class Options(Struct, kw_only=True):
    """`rerail serve --help` describes each."""

    mode: Mode = "heal"
    engine: str | None = None
    hold: Hold = "suspect"
    lag: Seconds = DEFAULT_LAG
    keep_sampling: bool = False
    max_reasoning: Positive | None = None
    max_repeats: Positive | None = None
    cut_early: bool = False
    sensitivity: Sensitivity = "normal"
    markers: list[str] = []
    kinds: list[str] = msgspec.field(default_factory=lambda: list(KINDS))
    clean_history: bool = False
    fallback: str | None = None
    fallback_model: str | None = None
    fallback_key: str | None = None
    retry_share: Annotated[float, Meta(ge=0, le=1)] = 0.25
    models: dict[str, ModelOptions] = {}

    def for_model(self, model: str) -> ModelOptions:
        """Returns a model's own table, or else the first whose pattern fits."""
        fitting = (table for pattern, table in self.models.items() if fnmatchcase(model.lower(), pattern.lower()))
        return self.models.get(model) or next(fitting, None) or ModelOptions()

    def policy(self, table: ModelOptions, mode: Mode | None = None) -> Policy:
        def chosen(name: str) -> Any:
            return getattr(self if getattr(table, name) is None else table, name)

        return Policy(
            mode=mode or chosen("mode"),
            hold_all=chosen("hold") == "all",
            lag=chosen("lag"),
            keep_sampling=chosen("keep_sampling"),
            max_reasoning=chosen("max_reasoning"),
            max_repeats=chosen("max_repeats"),
            cut_early=chosen("cut_early"),
            has_fallback=self.fallback is not None,
            sensitivity=chosen("sensitivity"),
            markers=(*self.markers, *table.markers),
            kinds=tuple(chosen("kinds")),
        )

    def check(self) -> None:
        """Raises `ValueError` for what the types cannot say."""
        if self.fallback:
            check_url("fallback", self.fallback)
        elif self.fallback_model:
            raise ValueError("fallback_model needs a fallback URL")
        for table in (ModelOptions(), *self.models.values()):
            policy = self.policy(table)
            Detector(markers=policy.markers, kinds=policy.kinds)  # this also loads its model, before anybody's token


T = TypeVar("T", bound=Options)


def parse(values: Json, shape: type[T], where: str) -> T:
    """Makes options from values that came from `where`. Raises `SettingsError`."""
    values = known_keys(values, shape, where)
    if isinstance(models := values.get("models"), dict):
        values["models"] = {
            name: known_keys(table, ModelOptions, f'[models."{name}"] of {where}') if isinstance(table, dict) else table
            for name, table in models.items()
        }
    try:
        options = msgspec.convert(values, shape, strict=False)
        options.check()
    except (msgspec.ValidationError, ValueError) as error:
        raise SettingsError(f"Bad setting in {where}: {str(error).replace('`$.', '`')}.") from None
    return options


def check_url(name: str, url: str) -> None:
    try:
        root_url(url)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def known_keys(table: Json, shape: type[Struct], where: str) -> Json:
    """Checks a table's keys and choices. A key may have hyphens, as a flag does, and a choice any letter case."""
    table, hints = {key.replace("-", "_"): value for key, value in table.items()}, get_type_hints(shape)
    for key, value in table.items():
        if key not in shape.__struct_fields__:
            (nearest,) = difflib.get_close_matches(key.lower(), shape.__struct_fields__, n=1, cutoff=0)
            hint = f"The nearest known one is {nearest!r}."
            if shape is ModelOptions and isinstance(value, dict) and key[:1].isdigit():
                hint = "A model name with a dot needs quotes."
            raise SettingsError(f"Unknown key {key!r} in {where}. {hint}")
        if value is not None and (choices := tuple(ENGINES) if key == "engine" else _choices(hints[key])):
            table[key] = str(value).lower()
            if table[key] not in choices:
                raise SettingsError(f"Unknown {key} {value!r} in {where}. Use one of {', '.join(choices)}.")
    return table


def _choices(annotation: Any) -> tuple[str, ...]:
    """Returns the values of a `Literal`, which may be optional."""
    literals = (part for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal)
    return get_args(next(literals, None))
