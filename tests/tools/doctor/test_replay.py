"""--request and --control."""

import pytest

from rerail.proxy.server import listening
from rerail.tools.trials.conversation import agent_conversation
from tests.texts import GOOD, LOOP, salad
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


@pytest.mark.parametrize(("control", "first"), [(Patient(), "weight-quantization"), (fails(), "model")])
async def test_a_control_parts_the_build_from_the_model(saved, control, first):
    async with listening(control.app) as url:
        report = await examine(fails(), request=saved(SESSION), control=url, key="ours", control_key="theirs")
    assert ids(report)[0] == first and "the control" in report["causes"][0]["evidence"]
    assert control.keys == {"Bearer theirs"}


async def test_a_fault_in_the_launch_goes_before_a_guess_at_the_model(saved):
    body = {"messages": [{"role": "user", "content": "What does the changelog say?"}]}
    patient = Patient(when(lambda call: "changelog" in call.prompt, LOOP), speed=300)
    report = await examine(patient, request=saved(body), launch=saved("vllm serve google/gemma-3-4b-it --dtype half"))
    assert ids(report)[0] == "overflow-fp16" and "model" not in ids(report)
