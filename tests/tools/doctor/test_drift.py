"""The doctor's use of an audit, on a server whose replies never fail."""

from aiohttp import web

from rerail.proxy.server import listening
from rerail.tools.doctor import restarts
from rerail.tools.doctor.files.launch_file import parse_launch
from rerail.tools.doctor.findings import Case, Findings
from rerail.tools.doctor.restarts import probe
from rerail.tools.trials.server import connect
from tests.tools.audit.toy import Toy
from tests.tools.doctor.files.samples import setup_of
from tests.tools.doctor.patient import Patient, examine, ids


def with_logprobs(toy):
    """A sound patient, whose requests with token ids go to the toy."""

    @web.middleware
    async def to_the_toy(request, handler):
        body = await request.json() if request.method == "POST" else {}
        if request.path in toy.routes and ("tokenize" in request.path or isinstance(body.get("prompt"), list)):
            return web.json_response(await toy.routes[request.path](body))
        return await handler(request)

    patient = Patient(context=1200)
    patient.app.middlewares.append(to_the_toy)
    return patient


async def test_drift_after_cache_hits_is_blamed_on_the_prefix_cache(simulated_time):
    report = await examine(with_logprobs(Toy(lambda step: 0.7 * step.cached)))
    assert report["verdict"] == "problem" and ids(report) == ["prefix-cache"]
    assert "Probabilities drift after a hit" in report["causes"][0]["evidence"]


async def test_restarts_are_judged_by_drift_where_the_failure_does_not_come_back(stack, http, tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "_MOST_ROUNDS", 1)
    launch = "vllm serve m --kv-cache-dtype fp8 --enforce-eager"
    toy = Toy(lambda step: 0.7 * (setup.launch.flags.get("kv_cache_dtype") == "fp8"))
    server = await connect(http, await stack.enter_async_context(listening(with_logprobs(toy).app)))
    case = Case("/v1/chat/completions", ({"messages": [{"role": "user", "content": "Hi"}]},))
    for _ in range(10):
        setup, findings = setup_of(tmp_path, launch=launch), Findings()
        await restarts.narrow(setup, server, None if setup.launch.mark else case, findings, 60)
        if not findings.next_steps or not parse_launch(launch := findings.next_steps[0].reason).mark:
            break
    (cause,) = findings.causes
    assert cause.id == "kv-quantization" and "ends the drift" in cause.evidence and not cause.case
    assert [(arm.failures, arm.trials) for arm in cause.arms] == [(17, 17), (0, 17)]


async def test_an_audit_for_restarts_ends_with_its_budget(stack, http):
    server = await connect(http, await stack.enter_async_context(listening(with_logprobs(Toy(lambda _: 0.7)).app)))
    assert (await probe.first_rate(server, restarts.audit_case(), 60)).replies == 17
    assert (await probe.first_rate(server, restarts.audit_case(), 0)).replies == 0
