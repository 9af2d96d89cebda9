"""vLLM with the model runner that GPUs use, speculating, and with usage forced on. It is slow, and starts once."""

import json

import pytest

from testbed import servers
from tests.clients import say
from tests.real.asking import GREEDY, assert_same_fields, metric, newest_incident

SPECULATION = {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_max": 3, "prompt_lookup_min": 2}


@pytest.fixture(scope="module")
def speculating():
    flags = (
        "--served-model-name",
        "m",
        "--speculative-config",
        json.dumps(SPECULATION),
        "--enable-force-include-usage",
    )
    with servers.vllm(*flags, runner="gpu") as direct, servers.rerail(direct, "--mode", "stop") as (url, _):
        yield direct, url


async def test_draft_acceptance_from_vllms_metrics_is_attached_to_a_loop(speculating, http):
    direct, url = speculating
    got = await say("completions", url, "Duck, duck, duck,\n" * 2, sampling=GREEDY, max_tokens=600)
    assert (got.note["kind"], got.note["action"]) == ("loop", "stopped")
    accepted = await metric(http, f"{direct}/metrics", "vllm:spec_decode_num_accepted_tokens_total")
    drafted = await metric(http, f"{direct}/metrics", "vllm:spec_decode_num_draft_tokens_total")
    assert accepted / drafted > 0.8
    assert (await newest_incident(http, url, "loop"))["draft_acceptance"] > 0.9


@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}), ("/v1/completions", {"prompt": "A"})],
)
async def test_usage_that_the_operator_forced_stays(speculating, http, path, body):
    _, events = await assert_same_fields(http, *speculating, path, body | {"stream": True, "max_tokens": 3})
    assert all(event["usage"] for event in events) and events[-1]["usage"]["completion_tokens"] == 3
