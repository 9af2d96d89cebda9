"""The package as users get it, outside the checkout."""

import asyncio
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.dialects import Reply
from testbed.servers import free_port, running
from tests.clients import say
from tests.docs.pages import ROOT, blocks
from tests.package.support import run
from tests.texts import GOOD, LOOP, REST
from tests.waiting import until

pytestmark = pytest.mark.real


def new_environment(home):
    run(sys.executable, "-m", "venv", home)
    return home / "bin"


def bytes_in(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*"))


@pytest.fixture(params=["wheel", "git"])
def source(request):
    return request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return new_environment(tmp_path_factory.mktemp("venv"))


@pytest.fixture
def installed(source, programs):
    run(programs / "pip", "uninstall", "--yes", "rerail")
    run(programs / "pip", "install", source)
    return programs / "rerail"


async def test_the_demo_and_the_guard_run(installed, guarded, http, stack):
    assert "loop healed" in " ".join(run(installed, "demo").split())
    setup, port = await guarded(Reply(GOOD + LOOP), Reply(REST)), free_port()
    url = f"http://127.0.0.1:{port}"
    stack.enter_context(running([installed, "serve", setup.direct, "--port", str(port)], f"{url}/rerail/health"))
    assert (await say("chat", url)).note["action"] == "healed"

    async def on_the_dashboard():
        async with http.get(f"{url}/rerail/") as page:
            return "Loop in content" in await page.text()

    await until(on_the_dashboard)


async def test_the_light_install_runs_the_wrapper_and_the_middleware(source, guarded, tmp_path):
    home = tmp_path / "venv"
    programs = new_environment(home)
    run(programs / "pip", "install", "httpx")  # the user's own client
    before = bytes_in(home)
    pip, *arguments = shlex.split(blocks("docs/embedding.md", "sh")[0])
    run(programs / pip, *(source if argument == "." else argument for argument in arguments))
    added = bytes_in(home) - before
    print(f"The light install has {added / 1e6:.1f} MB.")
    assert added < 15e6

    setup = await guarded(lambda request: Reply(REST if request.prefill else GOOD + LOOP[:3000]))
    program = Path(__file__).with_name("embedded.py")
    printed = json.loads(await asyncio.to_thread(run, programs / "python", "-I", program, setup.direct))
    assert Path(printed["package"]).is_relative_to(home)
    assert [reply["rerail"]["action"] for reply in printed["replies"]] == ["healed", "healed"]

    command = await asyncio.to_thread(subprocess.run, [programs / "rerail", "demo"], capture_output=True, text=True)
    assert command.returncode == 2 and "without --no-deps" in command.stderr
