"""A plain install in the environment of vLLM or SGLang. pip only says what it would do."""

import json
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from testbed import install
from tests.package.support import run

pytestmark = pytest.mark.real


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_it_changes_none_of_an_engines_packages(name, wheel, tmp_path):
    python = install.python(name)
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    present = {canonicalize_name(package.name): package for package in distributions(path=[str(site)])}
    # The testbed leaves out some of what the engine requires. A full install has those, within the engine's ranges.
    required = [Requirement(line) for line in present[name].requires]
    absent = [each for each in required if canonicalize_name(each.name) not in present]
    applicable = [each for each in absent if not each.marker or each.marker.evaluate({"extra": ""})]
    constraints = tmp_path / "constraints.txt"
    constraints.write_text("".join(f"{each.name}{each.specifier}\n" for each in applicable))

    report = run(python, "-m", "pip", "install", "--dry-run", "--quiet", "--report", "-", "-c", constraints, wheel)
    added = {canonicalize_name(package["metadata"]["name"]) for package in json.loads(report)["install"]}
    assert "rerail" in added and not added & present.keys()
