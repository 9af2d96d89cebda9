"""One visit to the doctor: the files, the experiments, the restarts and the script, as far as each was asked for."""

import asyncio
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from rerail.guard.engines.client import Client, base_url, bearer, new_session
from rerail.guard.engines.identify import identify
from rerail.tools.doctor import files, restarts
from rerail.tools.doctor.findings import Case, Strength
from rerail.tools.doctor.repro import write_repro
from rerail.tools.doctor.request_file import Given, read_request
from rerail.tools.doctor.result import Result
from rerail.tools.doctor.run import Examination
from rerail.tools.errors import ToolError
from rerail.tools.progress import progress_in_time
from rerail.tools.trials.server import Server, connect

_FOR_A_RESTART = 0.2  # of the budget, to learn how often the failure comes back


@dataclass(frozen=True, kw_only=True)
class Visit:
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


async def consult(visit: Visit) -> Result:
    """Cancelling it, as Ctrl-C does, gives what has been found so far."""
    result, setup = Result(), files.read_setup(visit.model_dir, visit.launch, visit.log)
    given = read_request(visit.request) if visit.request else None
    if visit.verify and visit.model_dir:
        result.read.add(files.verify(visit.model_dir, visit.verify))
    result.engine = setup.engine
    if not visit.url:
        result.read.add(files.check(setup))
        restarts.advise(setup, result.read)
        return result
    async with new_session() as session:
        with ExitStack() as stack:
            launcher = stack.enter_context(_launcher(session, visit.url, visit.key)) if visit.restart else None
            if launcher and (error := await launcher.start(setup.launch)):
                raise ToolError(f"The server did not start. {error}")
            wanted = given.request.body.get("model") if given else None
            server = await _connect(session, visit.url, visit.model, wanted, visit.key)
            await files.ask_server(setup, server)
            result.read.add(files.check(setup))
            try:
                await _try(visit, server, given, setup, launcher, result)
            except asyncio.CancelledError:
                result.doubts.append("The run was interrupted.")
    if visit.repro:
        result.tried.next_steps.append(write_repro(visit.repro, result.causes, server, private=visit.private))
    return result


async def _try(
    visit: Visit,
    server: Server,
    given: Given | None,
    setup: files.Setup,
    launcher: restarts.Launcher | None,
    result: Result,
) -> None:
    seconds = visit.budget * _FOR_A_RESTART
    if setup.launch.mark:  # one of the restarts that we asked for, so the failure is known
        own = Case(given.request.path, (given.request.body | {"model": server.model},), private=True) if given else None
        result.doubts.append("The search by restarts is not over.")
        await restarts.narrow(setup, server, own, result.tried, seconds, launcher)
        return
    session = server.client.session
    control = await _connect(session, visit.control, None, server.model, visit.control_key) if visit.control else None
    examination = Examination(
        server, setup, result, visit.budget - seconds * bool(visit.launch), given, control, visit.load, visit.seed
    )
    print(examination.notice, file=sys.stderr)
    with progress_in_time(visit.budget) as show:
        await examination.run(show)
    first = next((cause for cause in result.causes if cause.case and cause.strength > Strength.HINT), None)
    if visit.launch and first and (launcher or first.strength < Strength.SHOWN):
        await restarts.narrow(setup, server, first.case, result.tried, seconds, launcher)
    elif result.verdict == "inconclusive":
        restarts.advise(setup, result.read)


async def _connect(
    session: aiohttp.ClientSession, url: str, model: str | None, wanted: object, key: str | None
) -> Server:
    """The `wanted` model is taken only if the server has it, since a request may come from another."""
    if not model and isinstance(wanted, str) and (identity := await identify(_client(session, url, key))):
        names = {name.removesuffix(":latest") for name in identity.models} | {*identity.models}
        model = wanted if wanted in names or not names else None
    return await connect(session, url, model, key)


def _launcher(session: aiohttp.ClientSession, url: str, key: str | None) -> restarts.Launcher:
    return restarts.Launcher(_client(session, url, key))


def _client(session: aiohttp.ClientSession, url: str, key: str | None) -> Client:
    try:
        return Client(session, base_url(url), bearer(key))
    except ValueError as error:
        raise ToolError(f"Cannot use that URL: {error}.") from None
