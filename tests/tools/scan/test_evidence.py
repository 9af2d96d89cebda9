"""A scan ends in status 0 only if it saw every reply, and saw nothing wrong."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.tools.logs.files import File
from rerail.tools.logs.formats.flat import Fields
from rerail.tools.logs.reading import Logs
from rerail.tools.scan.run import scan
from tests.texts import CYCLE, GOOD
from tests.tools.logs.test_bad_input import seeded
from tests.tools.scan.logs import (
    LOOPING,
    assistant,
    chat_reply,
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
from tests.tools.scan.samples import SAMPLES, lm_eval

FINE = lines(chat_reply(GOOD))
LOOPS = lines(chat_reply(LOOPING)) * 3
ASKED = "Repeat this line 60 times: And then the boats come home again to the harbour wall."


def cut_off(data, at):
    return data[:at]


def cut_off_compressed(data, at):
    packed = gzip.compress(data)
    return packed[: len(packed) * at // len(data)]


def rest_in_utf16(data, at):
    return data[:at] + data[at:].decode(errors="ignore").encode("utf-16")


def hole(data, at):
    return data[:at] + b"\0" * 64 + data[at + 64 :]


def bad_bytes(data, at):
    return data[:at] + b"\xff\xfe" + data[at:]


def stray_quote(data, at):
    return data[:at] + b'"' + data[at:]


def status_of(*paths):
    tally = scan(Logs(map(File, paths), Fields()), workers=1)
    return tally.conclusion.status if tally.replies else 2


@settings(seeded, max_examples=200)
@given(
    st.sampled_from(list(SAMPLES)),
    st.sampled_from([cut_off, cut_off_compressed, rest_in_utf16, hole, bad_bytes, stray_quote]),
    st.integers(0, 999),
)
def test_damaging_a_log_that_has_a_failure_never_gives_status_0(log, name, damage, place):
    data = SAMPLES[name][0].encode()
    # A log that ends cleanly before its loop is a healthy log, so a plain cut falls within the loop's record.
    start = data.index(b"boats come") if damage is cut_off else 0
    damaged = damage(data, start + (len(data) - start) * place // 1000)
    assert status_of(log(FINE, "fine"), log(damaged, "damaged.csv" if name == "CSV" else "damaged.json")) != 0


@pytest.mark.parametrize("placeholder", ["null", '""', '"redacted-by-litellm"', '"[REDACTED]"'])
@pytest.mark.parametrize(
    "name", [name for name, (text, *_) in SAMPLES.items() if json.dumps(LOOPING) in text and name != "CSV"]
)
def test_hiding_a_failed_reply_never_gives_status_0(log, name, placeholder):
    hidden = SAMPLES[name][0].replace(json.dumps(LOOPING), placeholder)
    assert status_of(log(FINE, "fine"), log(hidden)) != 0


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        (gzip.compress(LOOPS.encode())[:40], "1 file could not be read"),
        (LOOPS.encode("utf-16"), "1 file could not be read"),
        (lines({"said": LOOPING}), "1 file could not be read"),
        (FINE + lines({"type": "x", "said": LOOPING}), "1 line could not be read"),
        (f"[\n{json.dumps(chat_reply(GOOD), indent=1)},\n", "1 line could not be read"),
        (lines({"call_type": "x", "response": chat_reply("redacted-by-litellm")}), "1 reply was redacted"),
        (lines({"custom_id": "q", "error": {"message": "overloaded"}}), "1 reply was missing from the log"),
        (lines({"choices": [{"delta": {"content": "And then"}}]}), "1 reply was broken off"),
    ],
    ids=range(8),
)
def test_what_was_not_seen_is_in_the_headline(log, tmp_path, content, doubt):
    log(FINE, "a.jsonl"), log(content, "b.jsonl")
    result = rerail("scan", tmp_path, "--format", "markdown")
    headline = next(line for line in result.stdout.splitlines() if "No failure" in line)
    assert result.exit_code == 2 and "Inconclusive" in headline and doubt in headline


def test_what_can_hold_no_reply_is_no_doubt(log, tmp_path):
    log(FINE, "a.jsonl"), log('{"seed": 1}', "settings.json"), log("", "empty.log"), log(b"\x89PNG\0", "chart.png")
    log(lines({"custom_id": "q", "body": {"messages": [user("Hi")]}}), "requests.jsonl")
    assert rerail("scan", tmp_path).exit_code == 0


def test_coverage_of_a_part_of_the_traffic_is_inconclusive(log):
    known, unread = lines({"messages": [user("Hello there.")]}), lines({"messages": [user("你好，世界。")]})
    traffic = log(known.encode() * 2 + unread.encode("gb18030") * 5, "traffic.jsonl")
    result = rerail("coverage", traffic, "--calibration", log(known))
    assert result.exit_code == 2 and "Inconclusive" in result.stdout and "5 lines" in result.stdout


def test_a_built_set_masks_secrets_by_their_fields(log, tmp_path):
    secrets = json.dumps({"cookie": "sid=abcdefgh", "password": ["opensesame"]})
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "login", "arguments": secrets}}]}
    traffic = log(lines({"messages": [user("Hi"), call, {"role": "tool", "tool_call_id": "c", "content": secrets}]}))
    rerail("coverage", traffic, "--build", tmp_path / "set", "--tokens", 999)
    built = (tmp_path / "set").read_text()
    assert built.count("[masked]") == 4 and "abcdefgh" not in built and "opensesame" not in built


CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "ls", "arguments": ""}}]}


@pytest.mark.parametrize(
    ("record", "kind"),
    [
        (chat_reply(""), "empty"),
        (chat_reply(" \n", "length"), "empty"),
        (chat_reply("I will look.", "tool_calls"), "empty"),
        ({"choices": [{"message": {"reasoning_content": GOOD}, "finish_reason": "stop"}]}, "empty"),
        ({"prompt": "Hi", "response": ""}, "empty"),
        (lm_eval(0, "", "strict"), "empty"),
        (chat_reply(GOOD, "abort"), "aborted"),
        (chat_reply(GOOD, rerail={"kind": "loop", "action": "healed", "discarded_tokens": "many"}), "loop"),
        ({"choices": [{"message": CALL, "finish_reason": "tool_calls"}]}, None),
        ({"messages": [user("Hi"), CALL]}, None),
        ({"request": {"prompt": "Hi", "stop": ["\n"]}, "response": chat_reply("")}, None),
        (chat_reply("", "length", usage={"prompt_tokens": 9, "completion_tokens": 1}), None),
    ],
    ids=range(12),
)
def test_failures_that_the_text_does_not_show(log, record, kind):
    assert found(scanned(log(lines(record))), "kind") == ([(kind,)] if kind else [])


@pytest.mark.parametrize(("result", "failures"), [("No such file.", 8), ("{n} jobs are left.", 0)])
def test_an_agent_that_makes_one_call_over_and_over(log, result, failures):
    turns = (
        (claude_says(n, tool_use("t", command="ls")), claude_hears(tool_result("t", result.format(n=n))))
        for n in range(11)
    )
    report = scanned(log(lines(*(record for turn in turns for record in turn), claude_says("last", GOOD))))
    assert found(report, "kind", "id") == [("repeated-call", n) for n in range(11 - failures, 11)]


def test_perplexity_scores_are_not_replies(log):
    score = {"doc_id": 0, "arguments": {"gen_args_0": {"arg_0": GOOD}}, "resps": [["-1234.5"]]}
    assert rerail("scan", log(lines(score))).exit_code == 2
    assert scanned(log(lines(lm_eval(0, "-1234.5", "strict"))))["replies"] == 1


@pytest.mark.parametrize(
    ("text", "sample"),
    [
        (lines({"prompt": "Hi", "chosen": GOOD, "rejected": LOOPING}), "rejected"),
        (lines({"chosen": [user("Hi"), assistant(LOOPING)], "rejected": [user("Hi"), assistant(GOOD)]}), "chosen"),
        (f'Prompt,Chosen,Rejected\nHi,"{LOOPING}",Hello.\n', "chosen"),
        (json.dumps([GOOD, LOOPING]), 1),
        (json.dumps([GOOD, LOOPING], indent=1), None),
        (lines({"prompt": "Hi", "responses": [LOOPING, GOOD]}), 0),
        (SAMPLES["two choices"][0], 1),
        (lines({"convos": [[user("Hi"), assistant(LOOPING), assistant(GOOD)]]}), 0),
    ],
    ids=range(8),
)
def test_a_finding_names_its_sample(log, text, sample):
    report = scanned(log(text, "log.json"))
    assert (report["replies"], found(report, "kind", "sample")) == (2, [("loop", sample)])


def test_responses_items_in_a_litellm_record_keep_their_prompt(log):
    call = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"}
    items = [user(ASKED), call, {"type": "function_call_output", "call_id": "c", "output": "done"}]
    assert (
        rerail("scan", log(lines({"call_type": "x", "messages": items, "response": chat_reply(LOOPING)}))).exit_code
        == 0
    )


def sglang_lines(id, prompt, text=None):
    """As SGLang 1.0.1 writes them by default. With no text, the client hung up."""
    request = f"obj=GenerateReqInput(rid={id!r}, text={prompt!r}, sampling_params={{'n': 1, 'stop': None}})"
    yield f"[2026-03-01 10:00:00] Receive: {request}"
    if text is not None:
        shown = f"{text[:1024]!r} ... {text[-1024:]!r}" if len(text) > 2048 else repr(text)
        out = f"'text': {shown}, 'output_ids': [1, 2] ... [3], 'meta_info': {{'id': {id!r}, 'score': -inf}}"
        yield f"[2026-03-01 10:00:01] Finish: {request}, out={{{out}}}"


def test_a_default_sglang_log(log):
    prose = "".join(f"Room {n} has {n * n % 97} guests, and its bill is {n**3 % 991} pounds. " for n in range(25))
    text = lines(
        *sglang_lines("HEALTH_CHECK_1", "", ""),
        *sglang_lines("long", "Hi", prose + CYCLE * 40),
        *sglang_lines("asked", f"<|im_start|>user\n{ASKED}<|im_end|>", CYCLE * 30),
        *sglang_lines("calls", "Hi", 'I will look.\n<tool_call>\n{"name": "ls"}\n</tool_call>'),
        *sglang_lines("runs on", "<|im_start|>user\nHi<|im_end|>", "Hello.<|im_end|>\n<|im_start|>user\nThanks!"),
        *sglang_lines("hung up", "Hi"),
        "[2026-03-01 10:00:02] Receive OpenAI: obj=" + repr({"messages": [user('{"a": 1}')]}),
    )
    report = scanned(log(text))
    assert (report["replies"], report["sources"][0]["gaps"]) == (4, {"shortened": 1, "missing": 1})
    assert not report["skipped"]
    assert found(report, "id", "kind") == [("long", "loop"), ("runs on", "runaway")]


def test_a_vllm_log_with_an_aborted_stream_and_an_unlogged_reply(log):
    deltas = [f"[reasoning: {word} ]" for word in LOOPING.split()]
    text = lines(
        *(
            f"INFO Received request {id}: params: SamplingParams(n=1)"
            for id in ("cmpl-a-0", "chatcmpl-b", "chatcmpl-c")
        ),
        "INFO Generated response cmpl-a: output: 'Fine.', finish_reason: stop",
        *(f"INFO Generated response chatcmpl-b (streaming delta): output: {d!r}, finish_reason: None" for d in deltas),
    )
    report = scanned(log(text))
    assert (found(report, "id", "channel"), report["sources"][0]["gaps"]) == (
        [("chatcmpl-b", "reasoning")],
        {"unfinished": 1, "missing": 1},
    )
    assert "[reasoning" not in report["findings"][0]["after"]


def test_a_colibri_log(log):
    prompt, output = (
        "[gMASK]<sop><|user|>Hi<|assistant|><think></think>",
        "Hello! How can I help?<|user|>Tell me a joke.",
    )
    text = lines("===== PROMPT [r1] =====", prompt, "===== OUTPUT [r1] =====", '[api] "POST /v1/chat" 200', output)
    report = scanned(log(text))
    assert found(report, "id", "kind", "before") == [("r1", "runaway", "Hello! How can I help?")]
