import asyncio
import re

import pytest
from aiohttp import web

from rerail.tools.doctor.tasks import NOUNS
from testbed.dialects import Reply
from tests.texts import GOOD, LOOP, THOUGHT
from tests.tools.doctor.files.samples import folder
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
REMEDIES = {
    "stop-set": "eos_token_id",
    "overflow-fp16": "--dtype bfloat16",
    "base-model": "instruct checkpoint",
    "sampling": "--override-generation-config",
    "speculation": "no --speculative-config",
    "kv-quantization": "--kv-cache-dtype bfloat16",
    "prefix-cache": "--no-enable-prefix-caching",
    "concurrency": "--no-async-scheduling",
    "context-length": "conversation",
    "parser": "--tool-call-parser",
    "grammar": "disable_any_whitespace",
}


@pytest.mark.parametrize("truth", FAULTS)
async def test_a_fault_ranks_first(truth):
    report = await examine(FAULTS[truth])
    assert (report["verdict"], ids(report)[0]) == ("problem", truth.split(",")[0])
    assert REMEDIES[truth.split(",")[0]] in report["causes"][0]["fix"]
    assert truth.split(",")[0] not in [note["subject"] for note in report["ruled_out"]]


@pytest.mark.parametrize("share", [1, 9], ids=["always", "now and then"])
async def test_damage_is_never_pinned_on_one_of_the_causes_that_look_alike(share):
    report = await examine(Patient(when(lambda call: one_in(share, call.prompt))))
    alike = {"weight-quantization", "kv-quantization", "corrupt-files", "checkpoint-mismatch", "kernels"}
    assert report["verdict"] == "problem" and {ids(report)[0], *report["rivals"]} == alike


@pytest.mark.parametrize(
    ("fault", "launch", "possible"),
    [
        (when(lambda call: True), "vllm serve m", {"corrupt-files", "checkpoint-mismatch", "kernels"}),
        (when(lambda call: call.tokens > 1500), "vllm serve m", {"context-length"}),
        (slip, "vllm serve m", {"kernels"}),
        (slip, "vllm serve m --kv-cache-dtype fp8", {"kv-quantization"}),
        (slip, "rerail lab serve --fault kv-quantization", {"kv-quantization"}),
    ],
    ids=["always", "when long", "in decoding", "with a quantized cache", "with a launch of no known engine"],
)
async def test_a_quantization_is_blamed_only_if_the_files_leave_it_open(saved, tmp_path, fault, launch, possible):
    report = await examine(Patient(fault), launch=saved(launch), model_dir=folder(tmp_path))
    assert {ids(report)[0], *report["rivals"]} == possible


def error(status):
    return Reply("Something broke.", status=status)


ERRORS = {
    "half": lambda call, number: error(500) if number > 3 and number % 2 else None,
    "from the 250th on": lambda call, number: error(500) if number > 250 else None,
    "every long prompt": lambda call, number: error(500) if call.tokens > 2500 else None,
    "a rate limit": lambda call, number: error(429) if number > 100 else None,
}


@pytest.mark.parametrize("kind", ERRORS)
async def test_a_server_that_answers_with_errors_is_not_clean(kind):
    patient = Patient(lambda call: ERRORS[kind](call, len(patient.calls)), context=16384, speed=5000)
    report = await examine(patient)
    assert report["verdict"] == "inconclusive" and re.search("status (500|429)", " ".join(report["doubts"]))
    assert report["trials"]["errors"]
    assert kind != "every long prompt" or "to go further" not in str(report["not_tested"])
    assert len(patient.calls) < (150 if kind == "a rate limit" else 600)


async def test_replies_that_the_engine_aborts_are_not_clean():
    def aborts(call):
        return Reply(call.answer, reason="abort") if len(patient.calls) > 3 and len(patient.calls) % 2 else None

    report = await examine(patient := Patient(aborts, context=1024), budget=60)
    assert report["verdict"] == "inconclusive" and "ended the reply with abort" in " ".join(report["doubts"])


async def test_an_aborted_reply_does_not_clear_a_length_at_which_another_failed():
    def fails_once_and_then_aborts(call):
        if call.tokens < 1500:
            return None
        return SALAD if sum(one.tokens >= 1500 for one in patient.calls) == 1 else Reply(call.answer, reason="abort")

    report = await examine(patient := Patient(fails_once_and_then_aborts))
    cleared = [note["text"] for note in report["ruled_out"] if note["subject"] == "context-length"]
    assert all(int(size.replace(",", "")) < 1500 for size in re.findall(r"([\d,]+) tokens", str(cleared)))
    assert "A reply failed at about" in " ".join(report["doubts"])


async def test_aborted_replies_are_errors_even_if_they_show_a_symptom_whose_cause_is_known():
    def leaks(call):
        return Reply(f"{call.answer}</think>", reason="abort" if call.cached > 400 else "stop")

    report = await examine(Patient(leaks, context=1024))
    assert ids(report) == ["parser"] and "prefix-cache" not in [note["subject"] for note in report["ruled_out"]]


async def test_replies_that_break_off_are_not_clean():
    @web.middleware
    async def resets(request, handler):
        response = await handler(request)
        if request.method == "POST" and len(patient.calls) > 3 and one_in(3, str(await request.read())):
            response.body = response.body[:60]
        return response

    (patient := Patient(context=1024)).app.middlewares.append(resets)
    report = await examine(patient, budget=60)
    assert report["verdict"] == "inconclusive" and "ended in an error" in " ".join(report["doubts"])


async def test_a_refusal_of_what_is_too_long_is_told_but_is_no_error():
    report = await examine(Patient(when(lambda call: call.tokens > 1024, error(400)), context=1024))
    assert (report["verdict"], report["trials"]["errors"]) == ("clean", 0)
    assert "got no reply (status 400" in str(report["not_tested"])


async def test_a_key_that_an_error_quotes_is_masked():
    key = "0123456789abcdef" * 2
    patient = Patient(
        lambda call: Reply(f"{key} is over its quota", status=429) if len(patient.calls) % 5 == 0 else None
    )
    report = await examine(patient, key=key, budget=30)
    assert "over its quota" in str(report) and key not in str(report)


async def test_a_harmless_misspelling_leaves_a_fast_server_clean_after_about_as_many_requests_as_were_announced(saved):
    patient = Patient(context=1024, speed=50_000)
    report = await examine(patient, launch=saved("VLLM_LOGING_LEVEL=DEBUG vllm serve m"))
    assert (report["verdict"], ids(report)) == ("clean", ["setting-ignored"])
    assert 600 <= len(patient.calls) <= 660


async def test_sampling_on_sglang_is_set_where_its_chat_layer_reads_it():
    report = await examine(Patient(when(lambda call: call.body.get("temperature") == 0, LOOP), "sglang", context=1024))
    assert '"top_k": 40 in the model\'s generation_config.json' in report["causes"][0]["fix"]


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


@pytest.mark.parametrize(("load", "found"), [(False, []), (True, ["concurrency"])])
async def test_a_fault_that_needs_many_requests_at_once_takes_the_soak(load, found):
    crowded = when(lambda call: len({*map(id, call.beside)}) > 20 and one_in(6, call.prompt))
    report = await examine(Patient(crowded, context=1024), load=load, budget=100)
    assert ids(report)[:1] == found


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


async def test_failures_on_hits_in_a_quantized_cache_may_come_from_the_quantization(saved):
    launch = saved("vllm serve m --kv-cache-dtype fp8")
    report = await examine(Patient(when(lambda call: call.cached > 400), context=1024), launch=launch)
    assert {ids(report)[0], *report["rivals"]} == {"prefix-cache", "kv-quantization"}
