import subprocess
import sys

import pytest
from typer.testing import CliRunner

from rerail.cli import app


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rerail", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and "doctor" in result.stdout
    assert not loaded & {
        "aiohttp",
        "asyncio",
        "msgspec",
        "numpy",
        "rerail.guard.detection",
        "rich",
        "sqlalchemy",
        "torch",
    }


@pytest.mark.parametrize("missing", ["typer", "sqlalchemy"])
def test_a_missing_dependency_is_named_with_the_way_out(missing):
    program = f"import sys; sys.modules[{missing!r}] = None; from rerail.__main__ import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "incidents"], capture_output=True, text=True)
    assert result.returncode == 2 and missing in result.stderr and "`pip install .`" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rerail co", ["coverage", "compare"]),
        ("rerail lab s", ["serve", "sweep"]),
        ("rerail doctor --bu", ["--budget"]),
        ("rerail serve --mode h", ["heal"]),
    ],
)
def test_a_shell_completes_commands_options_and_values(typed, offered):
    env = {"_RERAIL_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert CliRunner().invoke(app, env=env, prog_name="rerail").stdout.split() == offered
