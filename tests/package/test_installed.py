"""The package as users get it, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from testbed.dialects import Reply
from testbed.servers import free_port, running
from tests.clients import say
from tests.texts import GOOD, LOOP, REST
from tests.waiting import until

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.real


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    home = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", home)
    return home / "bin"


@pytest.fixture(params=["wheel", "git"])
def installed(request, programs, tmp_path, monkeypatch):
    source = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    run(programs / "pip", "uninstall", "--yes", "rerail")
    run(programs / "pip", "install", source)
    monkeypatch.chdir(tmp_path)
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
