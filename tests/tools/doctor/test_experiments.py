import asyncio
import re

import pytest

from rerail.tools.doctor.tasks import NOUNS
from testbed.dialects import Reply
from tests.texts import GOOD, LOOP, THOUGHT
from tests.tools.doctor.patient import HELLO, SALAD, Patient, examine, ids, one_in, when

pytestmark = pytest.mark.usefixtures("simulated_time")


def slip(call):
    """The last noun is wrong, unless it is the first token of the reply."""
    return re.sub(r"(?<=and the )\w+\.$", "thing.", call.answer)


def crossed(call):
    return call.beside[0].answer if call.beside else None


def foreign_template(call):
    call.tokens += 9 * (not call.raw)  # its markers are spelt out
    return None if call.raw and "<|im_start|>" in call.prompt else call.answer + "<end_of_turn>\nuser\n" + GOOD


def base_model(call):
    return call.prompt.split("\n")[-2] + "\n" if call.prompt.startswith("The") else GOOD * 4


def call_as_text(call):
    if call.body.get("tools"):
        text = '<tool_call>\n{"name": "get_price", "arguments": {"item": "apple"}}\n</tool_call>'
        return Reply(text) if call.body["stream"] else Reply(calls=[("get_price", '{"item": "apple"}')])
    return None


FAULTS = {
    "stop-set": Patient(lambda call: f"{call.answer}<|user|>And what else can you do?<|assistant|>{GOOD}"),
    "overflow-fp16": Patient(lambda call: "!" * 900),
    "base-model": Patient(base_model),
    "base-model, with no template": Patient(refuses=["messages"]),
    "weight-quantization": Patient(lambda call: SALAD),
    "weight-quantization, now and then": Patient(when(lambda call: one_in(9, call.prompt))),
    "sampling": Patient(when(lambda call: "temperature" not in call.body)),
    "sampling, greedy": Patient(when(lambda call: call.body.get("temperature") == 0, LOOP)),
    "sampling, penalties": Patient(lambda call: None if "repetition_penalty" in call.body else slip(call)),
    "speculation": Patient(slip, drafts=True),
    "kv-quantization": Patient(lambda call: slip(call) if call.tokens > 400 else None),
    "prefix-cache": Patient(when(lambda call: call.cached > 400)),
    "prefix-cache, of long prefixes": Patient(when(lambda call: call.cached > 8000)),
    "concurrency": Patient(when(lambda call: call.beside and one_in(4, call.prompt))),
    "concurrency, crossed": Patient(crossed),
    "context-length": Patient(when(lambda call: call.tokens > 1500)),
    "context-length, cut": Patient(keeps=1000, engine="other", context=None),
    "parser": Patient(call_as_text),
    "parser, in every reply": Patient(lambda call: f"{call.answer}</think>"),
    "grammar": Patient(when(lambda call: "response_format" in call.body, '{"name": "x"' + "\n " * 900)),
}


@pytest.mark.parametrize("truth", FAULTS)
async def test_a_fault_ranks_first(truth):
    report = await examine(FAULTS[truth])
    assert (report["verdict"], ids(report)[0]) == ("problem", truth.split(",")[0])
    assert all(cause["evidence"] and cause["fix"] for cause in report["causes"])
    assert truth.split(",")[0] not in [note["subject"] for note in report["ruled_out"]]


async def test_a_foreign_template_is_told_from_a_stop_set():
    report = await examine(Patient(foreign_template))
    assert ids(report) == ["chat-template"] and "ChatML" in report["causes"][0]["evidence"]


async def test_the_break_is_narrowed_down():
    report = await examine(Patient(when(lambda call: call.tokens > 1500)))
    low, high = re.search(r"between about ([\d,]+) and ([\d,]+)", report["causes"][0]["evidence"]).groups()
    assert 1000 < int(low.replace(",", "")) <= 1500 < int(high.replace(",", "")) < 2100
    assert ids(report) == ["context-length", "kv-quantization"]


def weak(call):
    """Gets some lines wrong and loops on some topics, whatever the conditions."""
    if "bicycle" in call.prompt:
        return LOOP
    return call.answer.replace(NOUNS[0], "thing")


HEALTHY = {
    "weak": Patient(weak),
    "canned": Patient(lambda call: HELLO),
    "wordy": Patient(lambda call: GOOD + " " + THOUGHT),
    "reasoning": Patient(lambda call: Reply(call.answer, THOUGHT), context=16384),
    "strict": Patient(engine="other", refuses=["top_k", "repetition_penalty", "stream_options", "tools"]),
    "without a system role": Patient(refuses=["system"]),
}


@pytest.mark.parametrize("kind", HEALTHY)
async def test_a_healthy_server_is_clean(kind):
    report = await examine(HEALTHY[kind])
    assert (report["verdict"], ids(report)) == ("clean", [])
    assert HEALTHY[kind].most_at_once == 8


async def test_a_rare_fault_under_load_takes_the_soak():
    report = await examine(
        Patient(when(lambda call: call.beside and one_in(30, call.prompt)), context=1024, speed=5000)
    )
    assert ids(report)[0] == "concurrency"


async def test_a_penalty_that_changes_nothing_is_only_a_hint():
    def deaf(call):
        return " la" * 20 if "la la" in call.prompt else None

    report = await examine(Patient(deaf))
    assert (report["verdict"], ids(report), report["causes"][0]["strength"]) == ("clean", ["setting-ignored"], "hint")


@pytest.mark.parametrize("speed", [50, 12])
async def test_a_short_memory_is_only_a_hint(speed):
    forgetful = when(lambda call: call.tokens > 1300 and "What does the" in call.prompt, " nothing.")
    report = await examine(Patient(forgetful, speed=speed))
    assert (report["verdict"], ids(report)) == ("clean", ["kv-quantization"])


async def test_a_small_context_is_widened_before_rope_is_blamed():
    report = await examine(Patient(when(lambda call: call.tokens > 512), context=512))
    assert ids(report)[0] == "context-length" and "--max-model-len N" in report["causes"][0]["fix"]


async def test_an_experiment_that_is_cut_off_keeps_what_it_has_found():
    def interrupts_the_bisection(call):
        failures = [earlier.tokens for earlier in patient.calls if earlier.tokens > 1500]
        if failures and 1000 < call.tokens < 0.8 * failures[0]:
            examination.cancel()
        return SALAD if call.tokens > 1500 else None

    patient = Patient(interrupts_the_bisection)
    report = await (examination := asyncio.create_task(examine(patient)))
    assert ids(report) == ["context-length", "kv-quantization"] and "The run was interrupted." in report["doubts"]
    assert "They break between about" in report["causes"][0]["evidence"]
