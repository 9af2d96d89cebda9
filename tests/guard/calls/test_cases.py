"""Model-labelled replies in the shapes of public bug reports, with their healthy look-alikes."""

import json
from pathlib import Path

import pytest

from rerail.guard.calls.call import Offer, ToolCall
from tests.guard.calls.support import reviewer, user

CASES = {case["id"]: case for case in map(json.loads, Path(__file__).with_name("cases.jsonl").read_text().splitlines())}
CALLS = {
    "dsml-doubled-bars": [("shell", {"line": "df -h"})],
    "dsml-ascii-bars": [("tides", {"port": "青岛"})],
    "bracket-tool-call-json": [("clock", {"zone": "America/Lima"})],
    "longcat-call": [("convert", {"value": 40, "from": "mi", "to": "km"})],
    "json-call-whole-reply": [("exchange", {"amount": "80", "pair": "USD/EUR"})],
    "json-call-parameters-key": [("play_music", {"genre": "Jazz"})],
    "json-two-calls": [("elevation", {"place": "成都"}), ("elevation", {"place": "昆明"})],
    "pythonic-call-list": [("start_timer", {"minutes": "7", "label": "eggs"})],
}
OFFERED = Offer(dict.fromkeys(("shell", "tides", "clock", "convert", "resize_image")))


@pytest.mark.parametrize("case", [case for case in CASES.values() if "history" in case], ids=lambda case: case["id"])
def test_a_repeated_call_is_held_unless_it_makes_progress(case):
    review = reviewer({}, *case["history"]).of_calls([ToolCall(case["tool_name"], case["text"])])
    assert bool(review.problem) == (case["expect"] == "loop")


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "history" not in case])
def test_a_leaked_call_is_recovered_and_nothing_else(name):
    case = CASES[name]
    offer = Offer.of_tools(case["tools"]) if "tools" in case else OFFERED
    review = reviewer(offer, user(case["prompt"])).of_text(case["text"], allows_bare=True)
    assert [(call.name, json.loads(call.arguments)) for call in review.calls] == CALLS.get(name, [])
    assert not review.problem
