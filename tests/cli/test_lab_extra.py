import sys

import pytest
from typer.testing import CliRunner

from rerail.cli import app


@pytest.mark.parametrize("command", [["lab"], ["lab", "serve"]])
def test_without_the_extra_it_says_how_to_install_it(monkeypatch, command):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 2
    assert "pip install '.[lab]'" in result.stderr
