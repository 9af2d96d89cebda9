"""Audits of the lab, where the truth is known."""

import pytest

from rerail.lab.engine.engine import Engine
from rerail.lab.faults import parse
from rerail.tools.audit.run import Audit, Settings
from rerail.tools.trials.server import connect
from testbed.lab import serving


@pytest.fixture
def audit(llama, http, stack):
    async def server(*faults):
        return await connect(http, await stack.enter_async_context(serving(Engine(llama, parse(faults)))))

    async def run(*faults, reference=False, samples=8):
        settings = Settings(samples=samples, context=256, seed=1)
        return await Audit(await server(*faults), await server() if reference else None, settings).run()

    return run


async def test_a_sound_engine_with_correct_speculation_is_consistent(audit):
    result = await audit("speculation:verifier=correct,ngram=1")
    assert result.verdict == "consistent" and result.drift.mean < 1e-6, result.errors
    assert all(reply.generation.cached > 100 for reply in result.under("cached"))


@pytest.mark.parametrize(
    ("fault", "place"),
    [("kv-quantization", "short"), ("stale-prefix", "cached"), ("slot-reuse:rate=1", "load")],
)
async def test_a_fault_is_found_where_it_acts(audit, fault, place):
    result = await audit(fault, samples=16)
    assert (result.verdict, result.place) == ("drift", place)


@pytest.mark.parametrize("fault", ["weight-quantization", "long-context:tokens=400", "template"])
async def test_a_fault_that_the_prefill_shares_takes_a_reference(audit, fault):
    assert (await audit(fault)).verdict == "consistent"
    result = await audit(fault, reference=True)
    assert result.verdict == "drift" and result.other_template == (fault == "template")
