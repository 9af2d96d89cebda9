"""The four public reports, rebuilt on the simulated server. benchmarks/doctor/reports.py has them on real models."""

import json
from random import Random

import pytest

from rerail.proxy.server import listening
from rerail.tools.trials.conversation import agent_conversation
from rerail.tools.trials.server import connect
from testbed.dialects import Reply
from tests.texts import ANSWER, CHINESE, GOOD, THOUGHT, TWO_LINES, salad
from tests.tools.doctor.files.samples import DCP, GEMMA, OSCAR, OSCAR_LOG
from tests.tools.doctor.patient import Patient, examine, ids, one_in, when
from tests.tools.scan.logs import user

pytestmark = pytest.mark.usefixtures("simulated_time")


def cause(report, id):
    return next(cause for cause in report["causes"] if cause["id"] == id)


@pytest.mark.parametrize(
    ("condition", "truth", "cleared"),
    [
        (lambda call: call.beside and one_in(5, call.prompt), "concurrency", "context-length"),
        (lambda call: call.tokens > 1500, "kv-quantization", "concurrency"),
    ],
    ids=["slot reuse", "2-bit cache"],
)
async def test_a_tells_slot_reuse_from_the_cache_and_sees_the_ignored_setting(saved, condition, truth, cleared):
    patient = Patient(when(condition, CHINESE + salad(600)), engine="sglang", speed=200)
    report = await examine(patient, launch=saved(OSCAR), log=saved(OSCAR_LOG))
    assert ids(report)[0] == truth and cleared in [note["subject"] for note in report["ruled_out"]]
    assert "lloyd_max=True" in cause(report, "setting-ignored")["evidence"]
    assert "hunter2" not in json.dumps(report)


async def test_b_gets_a_loop_rate_and_a_remedy_that_keeps_its_sampling(saved):
    luck = Random(1)

    def loops(call):
        if "changelog" in call.prompt:
            is_closed = "continue_final_message" in call.body
            return Reply(ANSWER) if is_closed or luck.random() > 0.4 else Reply("", THOUGHT + TWO_LINES * 12)
        return None

    sampling = {"temperature": 1, "top_p": 0.95}
    body = {"messages": [*agent_conversation(600, 1), user("What does the changelog say of retries?")]} | sampling
    report = await examine(Patient(loops, drafts=True, speed=300), request=saved(body), launch=saved(DCP))
    assert report["request"]["low"] < 0.4 < report["request"]["high"] and report["causes"][0]["symptom"] == "loop"
    assert "issues/41623" in cause(report, "parallelism")["sources"][0]
    guard, *_, restart = report["next_steps"]
    assert "--keep-sampling" in guard["text"] and "(0 of " in guard["subject"]
    assert (
        restart["subject"].startswith("Restart without CUDA graphs, then")
        and report["setup"]["Draft acceptance"] == "98%"
    )


async def test_c_is_a_stop_set_with_colibris_own_fix():
    report = await examine(Patient(lambda call: f"{call.answer}<|user|>And then?<|assistant|>{GOOD}", engine="colibri"))
    assert ids(report) == ["stop-set"]
    assert "COLI_SERVE_ALL_STOPS=1" in report["causes"][0]["fix"] and "<|user|>" in report["causes"][0]["evidence"]


async def test_d_blames_the_bare_prompt_even_if_there_is_no_time_to_try_it_as_a_chat(saved):
    body = {"prompt": "What is the capital of France?", "max_tokens": 512, "temperature": 0}
    patient = Patient(when(lambda call: call.raw, "," * 900), speed=10)
    report = await examine(patient, request=saved(body), launch=saved(GEMMA), budget=150)
    first = report["causes"][0]
    assert (first["id"], first["strength"]) == ("raw-completion", "likely") and "budget ran out" in first["evidence"]


async def test_d_is_a_raw_completion_and_the_corrected_request_ends(saved, http):
    body = {"model": "gemma", "prompt": "What is the capital of France?", "max_tokens": 512, "temperature": 0}
    curl, floods = f"curl localhost:8000/v1/completions -d '{json.dumps(body)}'", when(lambda call: call.raw, "," * 900)
    report = await examine(Patient(floods, speed=200), request=saved(curl), launch=saved(GEMMA), private=True)
    assert ids(report)[0] == "raw-completion" and {"overflow-fp16", "base-model"} <= {*ids(report)}
    corrected = json.loads(report["causes"][0]["fix"].partition("instead: ")[2])
    async with listening(Patient(floods).app) as url:
        trial = await (await connect(http, url)).send(corrected)
    assert trial.healthy and trial.ending == "stop" and corrected["temperature"] == 0
