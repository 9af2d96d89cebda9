import json

import pyarrow.parquet
import pytest

from testbed.dialects import STREAMS, Reply
from tests.texts import CHINESE, GOOD, THOUGHT, salad
from tests.tools.scan.logs import (
    LOOPING,
    assistant,
    claude_hears,
    claude_says,
    found,
    lines,
    rerail,
    scanned,
    tool_result,
    tool_use,
    user,
)
from tests.tools.scan.samples import SAMPLES, codex, codex_item


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_is_known_by_its_records(log, name):
    text, line, id = SAMPLES[name]
    report = scanned(log(text))
    assert (report["replies"], report["skipped"]) == (2, 0)
    assert found(report, "line", "id", "channel", "kind") == [(line, id, "content", "loop")]


def test_salad_in_the_last_turn_of_an_agent_log(log):
    records = [{"type": "system", "subtype": "init", "session_id": "s"}]
    for turn in range(21):
        usage = {"input_tokens": 900, "cache_read_input_tokens": 2000 * turn, "output_tokens": 0}
        records += [
            claude_says(f"m{turn}", {"type": "thinking", "thinking": THOUGHT}, usage),
            claude_says(f"m{turn}", tool_use("t", command=f"ls {turn}"), usage),
            claude_hears(tool_result("t", LOOPING + salad(400))),  # what a tool returns is no reply
        ]
    usage = {"input_tokens": 1211, "cache_read_input_tokens": 47_000}
    records += [
        claude_says("last", {"type": "thinking", "thinking": THOUGHT}, usage),
        claude_says("last", CHINESE + salad(3000), usage),
        {"type": "result", "subtype": "success", "result": CHINESE + salad(3000), "session_id": "s"},
    ]
    path = log(lines(*records), "steps.jsonl.txt")
    report = scanned(path)
    assert (report["replies"], report["skipped"]) == (22, 0)
    assert found(report, "line", "kind", "prompt_tokens", "turn") == [(66, "garble", 48_211, 22)]
    result = rerail("scan", path)
    assert result.exit_code == 1
    assert "48,211 tokens of context (47,000 cached)" in result.stdout


def test_a_claude_code_reply_spans_parallel_calls_and_subagents(log):
    records = [
        {"type": "queue-operation", "content": LOOPING, "sessionId": "s"},
        claude_says("m", tool_use("a")),
        claude_says("sub", GOOD, parent_tool_use_id="a"),
        claude_hears(tool_result("a", "done")),
        claude_says("m", tool_use("b")),
        claude_hears(tool_result("b", "done")),
        claude_says("error", LOOPING, isApiErrorMessage=True),
        claude_says("m", LOOPING),  # a server that gives every reply one id
        {"type": "result", "subtype": "success", "stop_reason": "max_tokens", "session_id": "s"},
    ]
    report = scanned(log(lines(*records)))
    assert (report["replies"], report["skipped"]) == (3, 0)
    assert found(report, "line", "turn", "truncated", "prompt_tokens_estimated") == [(8, 2, True, True)]


def test_codex_counts_tokens_after_the_results(log):
    records = [
        codex("turn_context", model="glm"),
        codex_item("user", "Go on."),
        codex("response_item", type="reasoning", summary=[], content=[{"type": "reasoning_text", "text": LOOPING}]),
        codex("response_item", type="function_call", name="shell", call_id="c", arguments="{}"),
        codex("response_item", type="function_call_output", call_id="c", output="done"),
        codex("event_msg", type="token_count", info={"last_token_usage": {"input_tokens": 9000}}),
        codex_item("assistant", GOOD),
    ]
    report = scanned(log(lines(*records)))
    assert report["replies"] == 2
    assert found(report, "line", "channel", "model", "prompt_tokens") == [(3, "reasoning", "glm", 9000)]


@pytest.mark.parametrize("api", STREAMS)
def test_captured_streams(log, api):
    body = {"model": "m", "prompt" if api in ("/v1/completions", "/api/generate") else "messages": "x"}
    replies = [Reply(GOOD), Reply(LOOPING, reason="length"), Reply(LOOPING, dies="eof")]
    report = scanned(log(b"".join(event for reply in replies for event in STREAMS[api]([reply], body))))
    assert (report["replies"], report["skipped"]) == (3, 0)
    assert found(report, "kind", "truncated") == [("loop", True), ("loop", None)]


def test_interleaved_streams_are_kept_apart(log):
    def chunk(id, text):
        return {"id": id, "choices": [{"delta": {"content": text}}]}

    pieces = [(id, text[at : at + 9]) for at in range(0, 2000, 9) for id, text in (("a", GOOD), ("b", LOOPING))]
    report = scanned(log(lines(*(chunk(*piece) for piece in pieces))))
    assert (report["replies"], found(report, "id")) == (2, [("b",)])


def test_plain_text_is_one_reply_and_the_line_is_the_onsets(log):
    report = scanned(log('Sure, here it is.\n\n{"text": "quoted"}\n' + LOOPING))
    assert (report["replies"], found(report, "line", "kind")) == (1, [(4, "loop")])


def test_parquet(tmp_path):
    rows = [{"id": number, "messages": [user("Hi"), assistant(text)]} for number, text in enumerate([GOOD, LOOPING])]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "log")
    report = scanned(tmp_path / "log")
    assert (report["replies"], found(report, "line", "id")) == (2, [(2, 1)])


def test_incidents_stand_as_recorded_and_give_no_rate(log):
    incident = {"rerail_incident": 1, "id": "9f", "kind": "empty", "onset": 0, "prompt_tokens": None, "request": None}
    for text in (lines(incident), json.dumps({"incidents": [incident]}, indent=2)):
        report = scanned(log(text))
        assert (found(report, "id", "kind"), report["overall"]) == ([("9f", "empty")], None)
    assert "gives no rate" in rerail("scan", log(text)).stdout
    assert scanned(log(text), log(GOOD, "other"))["overall"]["rate"] == 0


def test_the_user_names_the_fields(log):
    path = log(lines({"run": {"said": [GOOD, LOOPING]}, "Case no": 4, "ctx": 9000}))
    refused = rerail("scan", path)
    assert refused.exit_code == 2
    assert "run, Case no, ctx" in refused.stderr
    report = scanned(path, "--field", "run.said", "--field", "id=Case no", "--field", "prompt_tokens=ctx")
    assert (report["replies"], found(report, "id", "prompt_tokens")) == (2, [(4, 9000)])


def test_the_prompt_excuses_what_it_asks_for(log):
    asked = user("Repeat this line 60 times: And then the boats come home again to the harbour wall.")
    assert not scanned(log(lines({"messages": [asked, assistant(LOOPING)]})))["findings"]
