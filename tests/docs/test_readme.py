"""The commands and the code of the README and of docs/embedding.md, as those files have them."""

import asyncio
import json
import re
import shlex
from pkgutil import resolve_name
from urllib.parse import urlsplit

import pytest
from openai import OpenAI
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.testclient import TestClient
from typer.testing import CliRunner

import rerail
from rerail.cli import app
from testbed.dialects import Reply
from testbed.servers import free_port
from tests.docs.pages import ROOT, blocks, run_script, spans, with_ports
from tests.texts import GOOD, LOOP, REST

README, EMBEDDING = "README.md", "docs/embedding.md"
MESSAGES = [{"role": "user", "content": "Tell me."}]
# tests/package does the real installs, and this run of the tests cannot contain another.
REHEARSED = f"""
pip() {{ (cd {shlex.quote(str(ROOT))} && python -m pip "$@" --dry-run); }}
pytest() {{ (cd {shlex.quote(str(ROOT))} && python -m pytest "$@" --collect-only -q tests/docs); }}
"""


def code_with(text, page=README):
    lines = [line for language in ("sh", "python") for block in blocks(page, language) for line in block.splitlines()]
    found = [code for code in (*spans(page), *lines) if text in code]
    assert found, f"{page} has no code with {text!r}"
    return found


@pytest.fixture
async def looping(guarded):
    """The URL of a server that loops until it is asked to continue."""
    return (await guarded(lambda request: Reply(REST if request.prefill else GOOD + LOOP[:3000]))).direct


def test_the_python_blocks_print_what_their_comments_say(capsys):
    code = "".join(blocks(README, "python"))
    exec(code, {})
    promised = re.findall(r"^print\(.*\) +# (.*)", code, re.MULTILINE)
    assert promised and capsys.readouterr().out.splitlines() == promised


@pytest.mark.real
def test_the_shell_blocks_run(tmp_path):
    output = run_script(REHEARSED + "".join(blocks(README, "sh")), tmp_path)
    assert "Would install" in output and "does not provide the extra" not in output


@pytest.mark.parametrize("command", [code for code in code_with("rerail ") if code.startswith("rerail ")])
def test_each_command_exists_with_its_options(command):
    result = CliRunner().invoke(app, [*shlex.split(command, comments=True)[1:], "--help"])
    assert result.exit_code == 0, result.output


async def test_the_line_for_the_proxy_heals_a_loop(looping, tmp_path):
    serve, base_url = code_with("rerail serve http")[0], code_with(":7245/")[0]
    port, body = free_port(), json.dumps({"model": "m", "messages": MESSAGES})
    script = f"""{serve} &
        curl -fs --retry 60 --retry-all-errors --retry-delay 1 {base_url}/models
        curl -fs {base_url}/chat/completions -H Content-Type:application/json -d {shlex.quote(body)}
    """
    script = with_ports(script, {8080: urlsplit(looping).port, 7245: port})
    assert REST in await asyncio.to_thread(run_script, script, tmp_path, env={"RERAIL_PORT": str(port)})


async def test_the_line_for_the_wrapper_heals_a_loop(looping, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    names = {"rerail": rerail, "OpenAI": OpenAI, "url": f"{looping}/v1"}
    exec(code_with("rerail.wrap(")[0], names)
    reply = await asyncio.to_thread(names["client"].chat.completions.create, model="m", messages=MESSAGES)
    assert reply.choices[0].message.content.endswith(REST)


@pytest.mark.parametrize("page", [README, EMBEDDING])
def test_the_line_for_vllm_names_the_middleware(page):
    """tests/real/test_embedded.py starts vLLM with it."""
    words = shlex.split(code_with("--middleware", page)[0])
    assert resolve_name(words[words.index("--middleware") + 1]) is rerail.Middleware


@pytest.mark.real
async def test_the_code_of_the_page_on_embedding_runs(looping, capsys):
    application = Starlette()
    whole = {"choices": [{"message": {"content": GOOD + LOOP}, "finish_reason": "length"}]}
    application.add_route("/v1/chat/completions", lambda request: JSONResponse(whole), ["POST"])
    names = {"app": application}
    code = with_ports("".join(blocks(EMBEDDING, "python")), {8000: urlsplit(looping).port})
    await asyncio.to_thread(exec, code, names)

    printed = capsys.readouterr().out
    assert "healed loop" in printed and REST in printed
    assert (await names["model"].ainvoke("Tell me.")).content.endswith(REST)
    assert (await names["agent"].run("Tell me.")).output.endswith(REST)
    reply = TestClient(application).post("/v1/chat/completions", json={"model": "m", "messages": MESSAGES})
    assert reply.json()["rerail"]["action"] == "stopped"
