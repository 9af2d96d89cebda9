"""--request and --control."""

import pytest

from rerail.proxy.server import listening
from rerail.report import render
from rerail.tools.doctor.diagnose import Options, diagnose
from rerail.tools.doctor.report import report_of
from rerail.tools.trials.conversation import agent_conversation
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.texts import GOOD, LOOP, salad
from tests.tools.doctor.files.samples import folder
from tests.tools.doctor.patient import Patient, examine, ids, when
from tests.tools.scan.logs import assistant, user

pytestmark = pytest.mark.usefixtures("simulated_time")
ASKED = user("Now tell me about the zebra in the log, please.")
SESSION = {"messages": [*agent_conversation(1500, 1), ASKED], "max_tokens": 300}


def fails(condition=lambda call: True, bad=LOOP):
    """Only for the user's request, so that none of the doctor's own shows the fault."""
    return Patient(when(lambda call: "zebra" in call.prompt and condition(call), bad), speed=500)


REQUESTS = {
    "prefix-cache": (SESSION, fails(lambda call: call.cached > 400, salad(1500))),
    "context-length": (SESSION, fails(lambda call: call.tokens > 800)),
    "concurrency": (SESSION, fails(lambda call: call.beside)),
    "sampling": (SESSION | {"frequency_penalty": 1.5}, fails(lambda call: call.body["frequency_penalty"])),
    "history": (
        {"messages": [user("Describe the harbour."), assistant(GOOD + LOOP[:2000]), ASKED], "max_tokens": 300},
        fails(lambda call: call.prompt.count("boats come home") > 3),
    ),
    "model": (SESSION, fails()),
}


@pytest.mark.parametrize("truth", REQUESTS)
async def test_the_one_change_that_cures_a_request_names_its_cause(saved, truth):
    body, patient = REQUESTS[truth]
    report = await examine(patient, request=saved(body))
    assert (report["verdict"], ids(report)[0]) == ("problem", truth)


async def test_a_conversation_is_sent_turn_by_turn_and_then_shrunk(saved):
    report = await examine(patient := fails(), request=saved(SESSION))
    turns = [call.body["messages"] for call in patient.calls if SESSION["messages"][0] in call.body.get("messages", ())]
    growing = [len(messages) for messages in turns[: turns.index(SESSION["messages"]) + 1]]
    assert len(growing) > 4 and growing == sorted(set(growing))
    assert f"in 1 of its {len(SESSION['messages'])} messages" in report["setup"]["Smallest request that fails"]


async def test_a_request_that_does_not_fail_again_is_not_called_clean(saved):
    report = await examine(Patient(), request=saved(SESSION))
    assert report["verdict"] == "inconclusive" and "not reproduced" in report["doubts"][0]


@pytest.mark.parametrize(
    ("control", "possible"), [(Patient(), {"weight-quantization", "kv-quantization"}), (fails(), {"model"})]
)
async def test_a_control_parts_the_build_from_the_model(saved, control, possible):
    async with listening(control.app) as url:
        report = await examine(fails(), request=saved(SESSION), control=url, key="ours", control_key="theirs")
    assert {ids(report)[0], *report["rivals"]} == possible and "the control" in report["causes"][0]["evidence"]
    assert control.keys == {"Bearer theirs"}


@pytest.mark.parametrize(
    ("launch", "first", "rivals"),
    [
        ("llama-server --ignore-eos", "stop-set", []),
        (
            "vllm serve google/gemma-3-4b-it --dtype half",
            "overflow-fp16",
            ["model", "weight-quantization", "kv-quantization"],
        ),
    ],
    ids=["a fault", "a lead"],
)
async def test_the_launch_goes_before_a_guess_at_the_model(saved, launch, first, rivals):
    report = await examine(fails(), request=saved({"messages": [ASKED]}), launch=saved(launch), budget=400)
    assert (ids(report)[0], report["rivals"]) == (first, rivals)


@pytest.mark.parametrize(
    ("flags", "rivals"),
    [("", []), ("--kv-cache-dtype fp8", ["kv-quantization"]), ("--quantization fp8", ["weight-quantization"])],
)
async def test_a_quantization_that_the_files_rule_out_is_no_rival_of_the_model(saved, tmp_path, flags, rivals):
    files = {"launch": saved(f"vllm serve m {flags}"), "model_dir": folder(tmp_path)}
    report = await examine(fails(), request=saved({"messages": [ASKED]}), budget=400, **files)
    assert {ids(report)[0], *report["rivals"]} == {"model", *rivals}


async def test_a_control_blames_the_build_where_the_files_rule_out_every_quantization(saved, tmp_path):
    files = {"launch": saved("vllm serve m"), "model_dir": folder(tmp_path)}
    async with listening(Patient().app) as url:
        report = await examine(fails(), request=saved({"messages": [ASKED]}), control=url, budget=400, **files)
    assert {ids(report)[0], *report["rivals"]} == {"corrupt-files", "checkpoint-mismatch", "kernels"}
    assert "known-good build does not fail" in report["causes"][0]["evidence"]
    assert [arm["name"] for arm in report["causes"][0]["arms"]] == ["this server", "the control"]


async def test_causes_that_the_budget_left_untried_are_rivals_of_the_model(saved):
    slow = Patient(when(lambda call: "zebra" in call.prompt, LOOP), speed=10)
    report = await examine(slow, request=saved({"messages": [ASKED]}), budget=100)
    assert ids(report)[0] == "model" and "sampling" in report["rivals"]


async def test_wrong_rope_settings_get_their_own_name_and_a_restart_that_changes_only_them(saved, tmp_path):
    launch = saved("vllm serve m --hf-overrides.rope_theta 1000 --rope-freq-base 1000")
    report = await examine(fails(), request=saved({"messages": [ASKED]}), launch=launch, model_dir=folder(tmp_path))
    assert (ids(report)[0], report["causes"][0]["fix"]) == ("rope", "Drop --hf-overrides.rope_theta.")
    assert report["next_steps"][-1]["subject"].startswith("Restart without the RoPE settings, then")


@pytest.mark.parametrize("private", [False, True])
async def test_a_report_quotes_the_users_text_only_when_asked(saved, private):
    patient = fails(bad="The merger is on. " * 80)
    async with listening(patient.app) as url:
        request = saved({"prompt": "Is the zebra merger on?"})
        result = await diagnose(Options(url=url, budget=60, request=request, private=private))
    for format in ("markdown", "json"):
        assert ("merger" in render(report_of(result), format)) == (private and format == "markdown")


async def test_ollamas_drafts_are_switched_off_by_an_option_of_the_request(saved, stack):
    def answer(seen):
        drafts = seen.body.get("options", {}).get("draft_num_predict") != 0
        return Reply(LOOP if drafts and "zebra" in str(seen.body) else "Hello!")

    upstream = Scripted(answer, engine="ollama")
    upstream.pages["/api/show"] = {"model_info": {}, "modelfile": "FROM x\nDRAFT y\nRENDERER z\n"}
    url = await stack.enter_async_context(listening(upstream.app))
    result = await diagnose(Options(url=url, budget=60, request=saved({"messages": [ASKED], "options": {}})))
    assert result.causes[0].id == "speculation" and "draft_num_predict 0" in result.causes[0].fix
