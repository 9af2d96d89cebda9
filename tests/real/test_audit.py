"""Audits of real engines, small enough for a CPU."""

import pytest

from rerail.tools.audit.run import Audit, Settings
from rerail.tools.trials.server import connect
from testbed import servers

SMALL = Settings(samples=8, context=256, seed=1)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_an_engine_in_float32_agrees_with_its_own_prefill(request, http, engine):
    result = await Audit(await connect(http, request.getfixturevalue(engine)), None, SMALL).run()
    assert result.verdict == "consistent" and result.drift.mean < 1e-5, result.errors
    assert all(reply.generation.cached for reply in result.under("cached"))
    assert len(result.worst_texts) == len(result.worst.generation.tokens) and "".join(result.worst_texts).strip()


async def test_llamacpps_4_bit_cache_takes_a_reference(http, llamacpp):
    sound = await connect(http, llamacpp)
    result = await Audit(sound, None, SMALL).run()
    assert not result.errors and result.verdict != "drift" and result.drift.mean < result.limit
    with servers.llamacpp("Q8_0", "-ctk", "q4_0", "-ctv", "q4_0") as url:
        assert (await Audit(await connect(http, url), sound, SMALL).run()).verdict == "drift"


async def test_ollama_is_inconclusive_and_its_sampler_is_checked(http, ollama):
    result = await Audit(await connect(http, ollama, "m:latest"), None, SMALL).run()
    assert not result.errors and result.verdict == "inconclusive" and "--reference" in result.obstacle
    assert result.drift.tokens > 100 and len(result.sampler) == 3
