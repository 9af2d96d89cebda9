"""Gives the arguments of a call that was written as text the types that its schema asks for."""

from typing import Any

from rerail.guard.calls.call import MODEL_JSON
from rerail.guard.calls.formats import Untyped
from rerail.guard.wire.events import Json

_TYPES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},  # 3.0 is an integer
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}  # some chat templates teach these
_MAX_BRANCHES = 64


def converted(arguments: Json, schema: Any) -> Json:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(properties, dict):
        properties = {}
    return {key: _converted(value, _types(properties.get(key), schema)) for key, value in arguments.items()}


def _converted(value: Any, types: set[str]) -> Any:
    """A string in quotes changes only where the schema allows no string. One with no quotes may be any JSON."""
    if not isinstance(value, Untyped) and not (isinstance(value, str) and types and "string" not in types):
        return value
    try:
        decoded = MODEL_JSON.decode(_PYTHON_WORDS.get(value.strip(), value) if types else value)
    except (ValueError, RecursionError):
        return str(value)
    fits = not types or _TYPES[type(decoded)] & types
    return decoded if fits and not isinstance(decoded, str) else str(value)


def _types(schema: Any, root: Any) -> set[str]:
    """Returns the types that a schema names, in itself or in its alternatives."""
    types: set[str] = set()
    branches = [schema]
    for _ in range(_MAX_BRANCHES):
        if not branches:
            break
        if not isinstance(branch := branches.pop(), dict):
            continue
        types.update(map(str, _listed(branch.get("type"))))
        for value in _listed(branch.get("enum")) + _listed(branch.get("const")):
            types |= _TYPES[type(value)]
        for keyword in ("anyOf", "oneOf", "allOf"):
            branches += _listed(branch.get(keyword))
        if isinstance(reference := branch.get("$ref"), str) and reference.startswith("#/"):
            branches.append(_resolve(reference, root))
    return types


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value[:_MAX_BRANCHES]
    return [] if value is None else [value]


def _resolve(reference: str, root: Any) -> Any:
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, dict) else None
    return root
