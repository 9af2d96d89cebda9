"""One run of the doctor: the files, the experiments, the restarts and the script, as far as each was asked for."""

import asyncio
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from rerail.guard.headers import bearer
from rerail.guard.wire import CODECS
from rerail.proxy.client import Client, base_url, new_session
from rerail.tools.doctor import files, restarts
from rerail.tools.doctor.examination import Examination
from rerail.tools.doctor.findings import HINT, SHOWN, Case, Cause, Doubt
from rerail.tools.doctor.replay.variations import as_a_chat
from rerail.tools.doctor.repro import write_repro
from rerail.tools.doctor.request_file import FailingRequest, read_request
from rerail.tools.doctor.restarts.suspects import variant_of
from rerail.tools.doctor.result import Result
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import Server, connect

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
        client = _client(session, options.url, options.key)
        with restarts.Launcher(client) if options.restart else nullcontext() as launcher:
            if launcher and (error := await launcher.start(setup.launch)):
                raise ToolError(f"The server did not start. {error}")
            preferred = failing.request.body.get("model") if failing else None
            model = options.model or await _if_served(client, preferred)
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
        session = server.client.session
        model = await _if_served(_client(session, options.control, options.control_key), server.model)
        control = await connect(session, options.control, model, options.control_key)
    seconds = options.budget - reserved
    examination = Examination(server, setup, result, seconds, failing, control, options.load, options.seed)
    print(examination.notice, file=sys.stderr)
    await examination.run()
    first = next((cause for cause in result.causes if cause.case and cause.strength > HINT), None)
    if options.launch and first and (launcher or first.strength < SHOWN):
        await restarts.narrow(setup, server, first.case, result.restarts, reserved, launcher, result.files.causes)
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


async def _if_served(client: Client, model: object) -> str | None:
    """Returns the model's name if the server has it. A request may have been recorded on another server."""
    if not isinstance(model, str) or not (engine := await client.identify()):
        return None
    return model if not engine.models or {model, f"{model}:latest"} & {*engine.models} else None


def _client(session: aiohttp.ClientSession, url: str, key: str | None) -> Client:
    try:
        return Client(session, base_url(url), bearer(key))
    except ValueError as error:
        raise ToolError(f"Cannot use that URL: {error}.") from None
