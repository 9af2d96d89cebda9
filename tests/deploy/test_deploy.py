import re
import subprocess
from pathlib import Path

import pytest

from rerail.proxy.service.metrics import Metrics
from rerail.proxy.settings import Settings
from testbed.install import promtool

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.real
def test_the_alerts_fire_when_they_should():
    command = [promtool(), "test", "rules", Path(__file__).with_name("alerts_test.yaml")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_alerts_name_metrics_that_exist():
    used = set(re.findall(r"rerail_\w+", (DEPLOY / "alerts.yaml").read_text()))
    assert used and used <= set(re.findall(r"# TYPE (\w+)", Metrics().page().decode()))


@pytest.mark.parametrize("name", ["Dockerfile", "sidecar.yaml"])
def test_the_variables_are_options(name):
    used = set(re.findall(r"RERAIL_(\w+)", (DEPLOY / name).read_text(encoding="utf-8")))
    assert used and {variable.lower() for variable in used} <= set(Settings.__struct_fields__)
