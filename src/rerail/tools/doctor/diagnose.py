"""One run of the doctor: the files, the experiments, the restarts and the script, as far as each was asked for."""

import asyncio
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from rerail.guard.wire import CODECS
from rerail.proxy.client import new_session
from rerail.tools.doctor import files, restarts
from rerail.tools.doctor.examination import Examination
from rerail.tools.doctor.findings import HINT, SHOWN, Case, Cause, Doubt
from rerail.tools.doctor.replay.variations import as_a_chat
from rerail.tools.doctor.repro import write_repro
from rerail.tools.doctor.request_file import FailingRequest, read_request
from rerail.tools.doctor.restarts.suspects import variant_of
from rerail.tools.doctor.result import Result
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import Server, client_for, connect, connect_peer, if_served

_FOR_A_RESTART = 0.2  # of the budget, to learn how often the failure comes back


@dataclass(frozen=True, kw_only=True)
class Options:
    url: str | None = None
    budget: float = 300
    model: str | None = None
    key: str | None = None
    request: Path | None = None
    load: bool = False
    control: str | None = None
    control_key: str | None = None
    model_dir: Path | None = None
    launch: Path | None = None
    log: Path | None = None
    verify: str | None = None
    restart: bool = False
    repro: Path | None = None
    private: bool = False
    seed: int | None = None


async def diagnose(options: Options) -> Result:
    """Does all that the options ask for. If it is cancelled, as by Ctrl-C, it returns what it has found so far."""
    setup = files.read_setup(options.model_dir, options.launch, options.log)
    failing = read_request(options.request) if options.request else None
    result = Result(variant=variant_of(setup), private=options.private)
    hashed = list(files.verify(options.model_dir, options.verify)) if options.verify and options.model_dir else []
    if not options.url:
        result.files = files.check(setup)
        result.files.add(*hashed, _in_request(failing, may_quote=options.private))
        result.restarts.add(*restarts.advice(setup, result.files.causes))
        return result
    async with new_session() as session:
        client = client_for(session, options.url, options.key)
        with restarts.Launcher(client) if options.restart else nullcontext() as launcher:
            if launcher and (error := await launcher.start(setup.launch)):
                raise ToolError(f"The server did not start. {error}")
            preferred = failing.request.body.get("model") if failing else None
            model = options.model or await if_served(client, preferred)
            server = await connect(session, options.url, model, options.key)
            await files.ask_server(setup, server)
            result.files, result.variant = files.check(setup), variant_of(setup)
            result.files.add(*hashed)
            try:
                await _run_trials(options, server, failing, setup, launcher, result)
            except asyncio.CancelledError:
                result.experiments.add(Doubt("The run was interrupted."))
    if options.repro:
        result.restarts.add(write_repro(options.repro, result.causes, server, private=options.private))
    return result


async def _run_trials(
    options: Options,
    server: Server,
    failing: FailingRequest | None,
    setup: files.Setup,
    launcher: restarts.Launcher | None,
    result: Result,
) -> None:
    """Runs the experiments, and then the restarts if they can tell more. Adds what they find to `result`."""
    reserved = options.budget * _FOR_A_RESTART if options.launch else 0
    if setup.launch.mark:  # one of the restarts that we asked for, so the failure is known
        own = None
        if failing:
            own = Case(failing.request.path, (failing.request.body | {"model": server.model},), private=True)
        result.experiments.add(Doubt("The search by restarts has not finished."))
        await restarts.narrow(setup, server, own, result.restarts, reserved, launcher)
        return
    control = None
    if options.control:
        control = await connect_peer(server, options.control, options.control_key, "RERAIL_CONTROL_KEY")
    seconds = options.budget - reserved
    examination = Examination(server, setup, result, seconds, failing, control, options.load, options.seed)
    print(examination.notice + (" The rest of the budget is for restarts." if reserved else ""), file=sys.stderr)
    await examination.run()
    first = next((cause for cause in result.causes if cause.case and cause.strength > HINT), None)
    if options.launch and first and (launcher or first.strength < SHOWN):
        await restarts.narrow(setup, server, first.case, result.restarts, reserved, launcher, result.files.causes)
    elif options.launch and (tokens := examination.drifts_within):
        case = restarts.audit_case(tokens, examination.concurrency)
        await restarts.narrow(setup, server, case, result.restarts, reserved, launcher, result.files.causes)
    elif result.verdict == "inconclusive":
        result.restarts.add(*restarts.advice(setup, result.files.causes))


def _in_request(failing: FailingRequest | None, *, may_quote: bool) -> list[Cause]:
    """Returns what a request shows without being sent."""
    if not failing or not (request := CODECS[failing.request.path].request(failing.request.body)).bare:
        return []
    evidence = "The request is a bare prompt with no chat template, which a chat model continues instead of answering."
    if request.greedy:
        evidence += " It is also greedy, which makes a loop likelier."
    return [Cause("raw-completion", HINT, evidence, as_a_chat(request, may_quote=may_quote))]
