"""Calls that break their schema, and schemas that must cost nothing."""

import json
import sys

import pytest

from rerail.guard.calls import schema as checking
from rerail.guard.calls.call import Offer, ToolCall
from rerail.guard.wire import CODECS
from tests.guard.calls.support import schema

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def error(parameters, arguments, name="f"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return checking.errors_in([ToolCall(name, text)], Offer({"f": parameters}))[0]


@pytest.mark.parametrize(
    ("parameters", "arguments", "expected"),
    [
        (schema(["x"]), {}, "'x' is a required property"),
        (schema(x="integer"), {"x": "3"}, "x: '3' is not of type 'integer'"),
        (schema(x={"items": {"enum": ["a"]}}), {"x": ["a", "b"]}, "x.1: 'b' is not one of ['a']"),
        (schema(x={"pattern": "^[A-Z]{3}-\\d+$"}), {"x": "ab-1"}, "does not match"),
        (schema() | {"additionalProperties": False, "$schema": DRAFT_7}, {"y": 1}, "'y' was unexpected"),
        (schema(x={"$ref": "#/$defs/n"}) | {"$defs": {"n": {"minimum": 1}}}, {"x": 0}, "less than the minimum"),
        (schema(x={"maxLength": 2}), {"x": "a" * 5000}, "is too long"),
        (schema(), '{"x": 1', "not a JSON object"),
        (schema(), "[1]", "not a JSON object"),
        pytest.param(schema(), "[" * 100_000, "not a JSON object", id="deep"),
    ],
)
def test_the_error_is_named_in_a_few_words(parameters, arguments, expected):
    assert expected in (found := error(parameters, arguments)) and len(found) < 400


def test_an_unknown_tool_is_told_the_known_ones():
    assert error({}, {}, name="g") == "there is no such tool; the tools are f"


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        (None, ""),
        (schema(x={"type": "string", "nullable": True}), {"x": None}),
        (schema(x={"multipleOf": 0.1}), {"x": 0.3}),
        (schema(x={"minimum": 0, "exclusiveMinimum": True}), {"x": 1}),
        (schema(x={"items": [{"type": "integer"}]}), {"x": [1]}),
        (schema(x={"pattern": "^\\p{L}+$"}), {"x": "é"}),
        (schema(x="STRING"), {"x": "a"}),
        (schema(**{"$id": "string"}) | {"additionalProperties": False}, {"$id": "a"}),
        ({"required": True}, {}),
        ("nonsense", {}),
    ],
)
def test_a_schema_in_another_dialect_or_in_none_costs_no_call(parameters, arguments):
    assert error(parameters, arguments) == ""


EVIL, NEARLY = "^(a+)+$", "a" * 60 + "!"
DOUBLING = {f"d{n}": {"$schema": DRAFT_7, "allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        (schema(x={"pattern": EVIL}), {"x": NEARLY}),
        (schema(x={"pattern": EVIL, "$schema": DRAFT_7}), {"x": NEARLY}),
        (schema(x={"pattern": "a*a*a*a*a*a*a*a*a*a*b"}), {"x": NEARLY}),
        (schema(x={"pattern": "^" + "a?" * 60 + "a" * 60 + "$"}), {"x": NEARLY}),
        (schema(x={"pattern": "(?x)^(a+) +$"}), {"x": NEARLY}),
        (schema(x={"pattern": "a+b"}), {"x": "a" * 1_000_000}),
        ({"patternProperties": {EVIL: False}, "additionalProperties": False}, {NEARLY: 1}),
        ({"propertyNames": {"pattern": EVIL}}, {NEARLY: 1}),
        ({"$ref": "#"}, {}),
        ({"$ref": "#/$defs/d0", "$defs": DOUBLING | {"d60": {}}}, {}),
        (schema(x={"uniqueItems": True}), {"x": [{"n": n} for n in [*range(20_000), 0]]}),
        (schema(x={"enum": list(range(100_000))}), {"x": -1}),
    ],
)
def test_a_schema_that_would_take_ages_is_not_checked(parameters, arguments):
    assert error(parameters, arguments) == ""


def test_the_rest_of_a_schema_is_checked_beside_a_slow_pattern():
    assert "integer" in error(schema(x={"pattern": EVIL}, y="integer"), {"x": NEARLY, "y": ""})


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "never.json").write_text("false")
    uri = (tmp_path / "never.json").as_uri()
    assert error({"$ref": uri}, {}) == error({"$id": uri, "$ref": "#/x"}, {}) == error({"$dynamicRef": uri}, {}) == ""


def test_without_jsonschema_only_required_arguments_are_checked(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    monkeypatch.setattr(checking, "_validator_maker", checking._validator_maker.__wrapped__)
    assert error(schema(["x"], x="integer"), {}) and not error(schema(["x"], x="integer"), {"x": ""})


PATCH = {"type": "custom", "name": "patch"}
FUNCTION = {"type": "function", "name": "f", "parameters": schema(["x"])}


@pytest.mark.parametrize(
    ("path", "tools", "name"),
    [
        ("/v1/responses", [FUNCTION, PATCH], "patch"),
        ("/v1/responses", [{"type": "namespace", "name": "n", "tools": [FUNCTION, PATCH]}], "n.patch"),
        ("/v1/messages", [{"name": "f", "input_schema": {}}, {"type": "bash_20250124", "name": "bash"}], "bash"),
        ("/v1/chat/completions", [{"function": FUNCTION}, {"type": "custom", "custom": {"name": "patch"}}], ""),
    ],
)
def test_a_tool_without_a_schema_takes_anything(path, tools, name):
    offer = Offer.of_request(CODECS[path].request({"messages": [], "input": [], "tools": tools}))
    free, unknown = checking.errors_in([ToolCall(name, "*** Begin"), ToolCall("other", "{}")], offer)
    assert not free and unknown
