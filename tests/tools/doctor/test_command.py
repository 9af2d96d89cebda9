"""The command, in a process of its own."""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE

import pytest
from aiohttp import web
from typer.testing import CliRunner

from rerail.cli import app
from rerail.proxy.server import listening
from testbed.servers import free_port
from tests.texts import GOOD
from tests.tools.doctor.files.samples import GEMMA, OSCAR, OSCAR_LOG
from tests.tools.doctor.patient import Patient


def runs_on(call):
    return f"{call.answer}<|user|>And then?<|assistant|>{GOOD}"


async def doctor(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, app, ["doctor", *map(str, arguments)])


async def test_the_issue_and_a_script_that_reproduces_it(tmp_path, stack):
    patients = Patient(runs_on, context=1024), Patient()
    url, sound = [await stack.enter_async_context(listening(patient.app)) for patient in patients]
    script, issue = tmp_path / "repro.py", tmp_path / "issue.md"
    result = await doctor(url, "--repro", script, "--output", issue, "--api-key", "opensesame")
    assert result.exit_code == 1 and result.stderr.startswith(f"Sending {url} about 600 requests")
    assert issue.read_text().startswith("# Bad output from m on vllm: stop-set") and "rerail compare" in result.stderr
    assert patients[0].keys == {"Bearer opensesame"} and "sesame" not in issue.read_text() + script.read_text()
    assert sys.platform == "win32" or script.stat().st_mode & 0o777 == 0o600
    for server, status in ((url, 1), (sound, 0)):
        process = await asyncio.create_subprocess_exec(sys.executable, "-IS", script, server)
        assert await process.wait() == status


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
async def test_ctrl_c_keeps_what_was_found():
    patient, stuck = Patient(runs_on), asyncio.Event()

    @web.middleware
    async def stalls_at_a_long_prompt(request, handler):
        if len(await request.read()) > 1000:
            stuck.set()
            await asyncio.Event().wait()
        return await handler(request)

    patient.app.middlewares.append(stalls_at_a_long_prompt)
    async with listening(patient.app) as url:
        command = sys.executable, "-m", "rerail", "doctor", url, "--format", "json"
        process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
        await asyncio.wait_for(stuck.wait(), 120)
        process.send_signal(signal.SIGINT)
        out, errors = await process.communicate()
    report = json.loads(out)
    assert (process.returncode, report["causes"][0]["id"]) == (1, "stop-set") and b"Traceback" not in errors
    assert {"subject": "concurrency", "text": "The run was interrupted first."} in report["not_tested"]


async def test_files_need_no_server(saved):
    result = await doctor("--launch", saved(OSCAR), "--log", saved(OSCAR_LOG), "--format", "json")
    assert (result.exit_code, json.loads(result.stdout)["causes"][0]["id"]) == (1, "setting-ignored")


async def test_a_bare_request_gets_its_hint_with_no_server(saved):
    result = await doctor("--launch", saved(GEMMA), "--request", saved({"prompt": "Merger?", "temperature": 0}))
    assert result.exit_code == 2 and "raw-completion (hint)" in result.stdout and "greedy" in result.stdout
    assert "Merger" not in result.stdout


@pytest.mark.parametrize("input", ["--launch", "--log", "--request", "--verify"])
@pytest.mark.parametrize("output", ["--output", "--repro"])
async def test_no_output_overwrites_an_input(saved, tmp_path, input, output):
    (model := tmp_path / "model").mkdir()
    result = await doctor(
        f"http://127.0.0.1:{free_port()}", "--model-dir", model, input, path := saved("x"), output, path
    )
    assert (result.exit_code, path.read_text()) == (2, "x") and "is an input" in result.stderr


async def test_a_refused_key_is_named():
    async def refuse(request):
        return web.json_response({"error": "Unauthorized"}, status=401)

    (server := web.Application()).router.add_route("*", "/{path:.*}", refuse)
    async with listening(server) as url:
        result = await doctor(url)
    assert result.exit_code == 2 and "RERAIL_API_KEY" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "Name a server"),
        ("URL", "Nothing answers"),
        ("ftp://127.0.0.1", "Cannot use that URL"),
        ("--load", "need a server"),
        ("URL --request absent.json", "Cannot read absent.json"),
        ("URL --restart", "--launch"),
        ("URL --verify sums.txt", "--model-dir"),
        ("URL --repro absent/repro.py", "no folder"),
        ("URL --budget nan", "--budget"),
    ],
)
async def test_mistakes_are_named(arguments, complaint):
    result = await doctor(*arguments.replace("URL", f"http://127.0.0.1:{free_port()}").split())
    assert result.exit_code == 2 and complaint in result.stderr
