"""Checks calls against their tools' schemas, within a bound on the work.

The schema is the client's, and is checked as JSON Schema 2020-12 on an event loop that other streams share. Whatever
cannot be checked quickly and surely counts as fitting:

- a `$ref` outside the schema, since nothing is ever fetched;
- a `pattern` that could backtrack for long, since a search cannot be interrupted;
- the keywords in `_NOT_CHECKED`, and that only one branch of `oneOf` fits;
- all but the required arguments of a schema that is over `MAX_SCHEMA` or not valid;
- anything after `MAX_STEPS` in one reply.
"""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

from rerail.guard.calls.call import Offer, ToolCall, arguments_of
from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Json

MAX_SCHEMA = 64 * 1024  # bytes
MAX_STEPS = 3000  # for one reply; a step is a keyword, or a member of an array or an object
_STEP = 1000  # characters that may be copied or compared in the time of a step
_MAX_PATTERN, _MAX_BACKTRACKING = 300, 500_000
_LONGEST_ERROR, _LISTED_TOOLS = 300, 40
_NOT_CHECKED = (
    *("patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef"),  # their work has no bound
    *("multipleOf", "format"),  # validators disagree on them
)
_ATOM = re.compile(r"\\[^1-9]|\[\^?\]?(?:\\.|[^][\\])*+\]", re.S)
_UNBOUNDED = re.compile(r"\)[*+{]|\(\?[^:]|[\\\[]")  # a repeated group, a look-around, a back reference
_VARIABLE_REPEAT = re.compile(r"[*+]|\{\d*,")

log = logging.getLogger("rerail")


class _Work:
    def __init__(self) -> None:
        self.left = MAX_STEPS
        self.per_keyword = 1  # an error quotes its value, so a keyword costs more in long arguments

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise TimeoutError


_work: ContextVar[_Work] = ContextVar("work")


def errors_in(calls: Sequence[ToolCall], offer: Offer) -> list[str]:
    """Says what is wrong with each call. The text is empty for a call that fits."""
    _work.set(_Work())
    return [_error_in(call, offer) for call in calls]


def _error_in(call: ToolCall, offer: Offer) -> str:
    name = offer.spelled(call.name)
    if name in offer.unchecked:
        return ""
    if name not in offer.schemas:
        return f"there is no such tool; the tools are {', '.join(list(offer.schemas)[:_LISTED_TOOLS])}"
    try:
        arguments = arguments_of(call)
    except ValueError as error:
        return f"its arguments are not a JSON object ({error})"
    _work.get().per_keyword = 1 + len(call.arguments) // (10 * _STEP)
    try:
        return _schema_error(arguments, offer.schemas[name] or {})
    except Exception:  # out of steps, or a schema that is not valid, on which jsonschema may raise anything
        return ""


def _schema_error(arguments: Json, schema: Json) -> str:
    if missing := next((key for key in schema.get("required", ()) if key not in arguments), None):
        return f"{missing!r} is a required property"
    _work.get().spend(1)
    make_validator, size = _validator_maker(), len(encode(schema))
    _work.get().spend(size // 100)
    if make_validator is None or size > MAX_SCHEMA:
        return ""
    error = next(make_validator(_in_one_dialect(schema)).iter_errors(arguments), None)
    if error is None:
        return ""
    place, message = ".".join(map(str, error.absolute_path)), error.message
    if len(message) > _LONGEST_ERROR:  # it begins with the value, and ends with the rule
        message = f"{message[: _LONGEST_ERROR // 3]}…{message[-_LONGEST_ERROR // 2 :]}"
    return f"{place}: {message}" if place else message


def _in_one_dialect(schema: Any) -> Any:
    """Drops `$schema` and `$id`, at which jsonschema would change to a validator without bounds, or another base."""
    if isinstance(schema, list):
        return [_in_one_dialect(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = (key for key, value in schema.items() if key not in ("$schema", "$id") or not isinstance(value, str))
    return {key: _in_one_dialect(schema[key]) for key in kept}


@cache
def _validator_maker() -> Callable[[Json], Any] | None:
    try:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry
    except ImportError:
        log.warning("jsonschema is not installed, so a tool call is checked only for its required arguments.")
        return None
    keywords = dict(Draft202012Validator.VALIDATORS)
    keywords["oneOf"] = keywords["anyOf"]  # alternatives may differ only in what is not checked
    bounded = {name: _bounded(name, check) for name, check in keywords.items()}
    validator = validators.extend(Draft202012Validator, bounded)  # type: ignore[no-untyped-call]
    return lambda schema: validator(schema, registry=Registry())  # an empty registry fetches nothing


def _bounded(keyword: str, check: Callable[..., Iterable[Any] | None]) -> Callable[..., Iterable[Any] | None]:
    def bounded_check(validator: Any, value: Any, instance: Any, schema: Json) -> Iterable[Any] | None:
        work, members = _work.get(), len(instance) if isinstance(instance, list | dict) else 0
        work.spend(work.per_keyword + members + (len(value) if isinstance(value, list | dict) else 0))
        if keyword == "uniqueItems":
            work.spend(work.per_keyword * members**2 // 4)
        if keyword == "pattern" and isinstance(instance, str):
            if (backtracking := _most_backtracking(value, len(instance))) > _MAX_BACKTRACKING:
                return None
            work.spend(len(value) + int(backtracking) // _STEP)
        return None if _is_skipped(keyword, value, instance, schema) else check(validator, value, instance, schema)

    return bounded_check


def _is_skipped(keyword: str, value: Any, instance: Any, schema: Json) -> bool:
    if keyword in _NOT_CHECKED or (instance is None and schema.get("nullable")):  # the latter is OpenAPI's
        return True
    if keyword == "$ref":
        return not (value == "#" or value.startswith("#/"))
    if keyword == "additionalProperties":
        return "patternProperties" in schema
    return keyword.startswith("exclusive") and isinstance(value, bool)  # draft 4


def _most_backtracking(pattern: str, length: int) -> float:
    """Bounds the ways in which a pattern can be tried on a text, since Python cannot interrupt a search."""
    if len(pattern) > _MAX_PATTERN or _UNBOUNDED.search(shape := _ATOM.sub("x", pattern)):
        return float("inf")
    anchored = shape.startswith("^") and "|" not in shape
    repeats = len(_VARIABLE_REPEAT.findall(shape)) + (0 if anchored else 1)
    if "{" in shape:  # a fixed count is tried in one way, which may be long
        repeats += 1
    choices = shape.count("?") - shape.count("(?:") + shape.count("|")
    return int((length + 1) ** repeats * 2**choices)
