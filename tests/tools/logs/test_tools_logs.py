"""The logs of agents, chat pages and evaluation tools. Each file in data/ is made up, and has 3 replies and 1 loop."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.tools.logs.files import File
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.reading import Logs
from tests.texts import GOOD
from tests.tools.logs.test_bad_input import mutations, seeded, survives
from tests.tools.scan.logs import LOOPING, found, lines, scanned
from tests.tools.scan.test_evidence import FINE, bad_bytes, cut_off_compressed, hole, status_of, stray_quote

FILES = sorted((Path(__file__).parent / "data").iterdir())
KETTLE = "Let the kettle cool for a moment before you pour."
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)


@each_file
def test_each_gives_three_replies_and_the_right_loop(log, path):
    report = scanned(log(path.read_bytes()))
    assert (report["replies"], report["doubts"]) == (3, [])
    assert found(report, "kind", "channel", "onset") == [("loop", "content", 79)]
    assert KETTLE in report["findings"][0]["after"]


@each_file
def test_each_gives_its_prompts(path):
    asked = [reply.context.last_user_message.strip() for reply in Logs([File(path)], Fields()).replies()]
    assert (asked[0], asked[-1]) == ("How long should green tea steep?", "Why does my tea taste bitter?")


@settings(seeded, max_examples=80)
@given(st.sampled_from(FILES), st.sampled_from([cut_off_compressed, hole, bad_bytes, stray_quote]), st.integers(0, 999))
def test_damage_never_gives_status_0(log, path, damage, place):
    data = path.read_bytes()
    assert status_of(log(FINE, "fine"), log(damage(data, len(data) * place // 1000), path.name)) != 0


@pytest.mark.parametrize("path", [path for path in FILES if "json" in path.suffix], ids=lambda path: path.name)
def test_any_field_may_have_the_wrong_type(log, path):
    text = path.read_text("utf-8").replace(f" {KETTLE}", "").replace("warning: steeping timer is not calibrated\\n", "")
    records = [*map(json.loads, text.splitlines())] if path.suffix == ".jsonl" else json.loads(text)
    damaged = [
        changed for record in (records if isinstance(records, list) else [records]) for changed in mutations(record)
    ]
    chosen = damaged[:: len(damaged) // 150 | 1]
    assert survives(log(lines(*map(json.dumps, chosen)), "log.jsonl")).replies


def test_a_title_above_a_document_changes_nothing(log):
    text = FILES[0].with_name("opencode-export.json").read_text("utf-8")
    report = scanned(log(f"Exporting session: ses_1\n{text}", "export.json"))
    assert (report["replies"], report["doubts"], found(report, "line", "onset")) == (3, [], [(2, 79)])


def test_aiders_history_is_found_in_a_folder(tmp_path):
    shutil.copy(FILES[0], tmp_path / ".aider.chat.history.md")
    assert found(scanned(tmp_path), "model") == [("openai/qwen3-8b",)]


def test_aider_leaves_the_model_its_own_markdown(log):
    aider = ["# aider chat started at 2026-03-01 10:00:00", "", "> Aider v0.86  ", "> A message of", "two lines  ", ""]
    reply = ["<thinking-content-7b>", LOOPING, "</thinking-content-7b>", "#### A heading", "", "> A quotation", GOOD]
    report = scanned(log(lines(*aider, "#### Go on.  ", "", *reply, "", "> Tokens: 9 sent  ")))
    assert (report["replies"], found(report, "line", "channel")) == (1, [(10, "reasoning")])


def test_parallel_calls_of_openhands_are_one_reply(log):
    call = {"kind": "ActionEvent", "source": "agent", "timestamp": "", "llm_response_id": "r"}
    calls = [call | {"tool_call": {"arguments": json.dumps({"text": text})}} for text in (GOOD, LOOPING)]
    report = scanned(log(lines(*calls)))
    assert (report["replies"], found(report, "id", "channel")) == (1, [("r", "tool_args")])


@pytest.mark.parametrize(
    "said",
    [
        {"content": f'<details type="reasoning">\n<summary>Thought</summary>\n> {LOOPING}\n</details>\nHi.'},
        {"content": "", "output": [{"type": "reasoning", "content": [{"text": LOOPING}]}]},
    ],
)
def test_open_webui_keeps_reasoning_in_two_ways(log, said):
    chat = {"history": {"messages": {"a": {"role": "assistant", "parentId": "a"} | said}}}
    assert found(scanned(log(lines({"chat": chat}))), "channel", "kind") == [("reasoning", "loop")]


def test_spans_by_the_earlier_convention_and_spans_with_no_text(log):
    def span(**attributes):
        return {"tags": [{"key": f"gen_ai.{key.replace('__', '.')}", "value": v} for key, v in attributes.items()]}

    spans = [span(completion__0__content=LOOPING), span(operation__name="chat"), span(operation__name="invoke_agent")]
    report = scanned(log(lines({"data": [{"spans": spans}]})))
    assert (found(report, "kind"), report["doubts"]) == ([("loop",)], ["1 reply was missing from the log"])
