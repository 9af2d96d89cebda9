"""A tool call, and the tools that a request offers."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rerail.guard.wire.encoding import encode
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest

_NAME = re.compile(r'"name":"([^"]+)"')


class ToolCall(NamedTuple):
    name: str
    arguments: str  # JSON, if all is well


class Offer(NamedTuple):
    """The calls that a request allows.

    Attributes:
        schemas: The parameters of each function, by its name.
        unchecked: The other tools, such as free-form ones, whose input has no schema.
        chosen: The only tools that `tool_choice` allows, if it names any.
        parallel: Whether one reply may make several calls.
    """

    schemas: dict[str, Any]
    unchecked: frozenset[str] = frozenset()
    chosen: tuple[str, ...] = ()
    parallel: bool = True

    @classmethod
    def of_tools(cls, tools: Sequence[Json]) -> "Offer":
        """Reads tools as chat writes them."""
        functions = (tool.get("function") for tool in tools)
        return cls({str(f.get("name")): f.get("parameters") for f in functions if isinstance(f, dict)})

    @classmethod
    def of_request(cls, request: ClientRequest) -> "Offer":
        body = request.sent.body
        return cls.of_tools(request.settings.get("tools") or ())._replace(
            unchecked=frozenset(_without_schema(body.get("tools") or ())),
            chosen=tuple(_NAME.findall(encode(body.get("tool_choice")).decode())),
            parallel=request.settings.get("parallel_tool_calls") is not False,
        )

    def spelled(self, name: str) -> str:
        """Returns a name as the offer has it. Some engines join a namespace and a tool with a full stop."""
        joined = name.replace(".", "__")
        return joined if name not in self.schemas and joined in {*self.schemas, *self.unchecked} else name

    def allows(self, name: str) -> bool:
        is_chosen = not self.chosen or name in self.chosen or name.rpartition("__")[2] in self.chosen
        return is_chosen and name in self.schemas


def _without_schema(tools: Sequence[Json], prefix: str = "") -> Iterator[str]:
    for tool in tools:
        name = str(tool.get("name") or "")
        if tool.get("type") == "namespace":
            yield from _without_schema(tool.get("tools") or (), f"{name}__")
        elif tool.get("type", "function") != "function" and "input_schema" not in tool:
            yield prefix + name


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


STRICT_JSON = json.JSONDecoder(parse_constant=_refuse_constant)
MODEL_JSON = json.JSONDecoder(parse_constant=_refuse_constant, strict=False)  # allows a line break in a string


def arguments_of(call: ToolCall) -> Json:
    """Decodes a call's arguments. Raises `ValueError` unless they are a JSON object."""
    try:
        arguments = STRICT_JSON.decode(call.arguments.strip() or "{}")
    except RecursionError:
        raise ValueError("they are nested too deeply") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be an object")
    return arguments
