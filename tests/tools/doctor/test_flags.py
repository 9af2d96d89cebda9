"""Every flag that the doctor writes, held against the engines' own argument parsers."""

import json
import os
import re
import subprocess

import pytest

from rerail.tools.doctor.data import table
from rerail.tools.doctor.files.checks.rules import CHECKS, KNOWN_CAUSES
from rerail.tools.doctor.files.launch import name_of
from rerail.tools.doctor.restarts.suspects import TABLE
from testbed.install import ENGINES, program, python
from testbed.servers import on_the_cpu

pytestmark = pytest.mark.real

PARSERS = {
    "vllm": """
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = make_arg_parser(FlexibleArgumentParser())
""",
    "sglang": """
from argparse import ArgumentParser
from sglang.srt.server_args import ServerArgs
ServerArgs.add_cli_args(parser := ArgumentParser())
""",
}
PARSE = """
import json, sys

def takes(setting):
    try:
        return bool(parser.parse_args(["--model", "m", *setting.split()]))
    except SystemExit:
        return False

refused = [setting for setting in sys.argv[1:] if not takes(setting)]
print(json.dumps({"refused": refused, "flags": list(parser._option_string_actions)}))
"""
CONTROLS = {"vllm": "--dtype nonsense", "sglang": "--disable-cuda-graph", "llamacpp": "--no-such-flag"}
OF_OLDER_RELEASES = {"--calculate-kv-scales", "--guided-decoding-backend", "--quantization-param-path", "--kv-bits"}
OF_OLDER_RELEASES |= {"--mamba-cache-mode"}
OF_RERAIL = {"--model-dir", "--verify", "--control", "--clean-history"}


def restart_flags(engine):
    variants = [engine, *(name for name in TABLE.variants if name.startswith(engine) and "-0" not in name)]
    settings = {one for suspect in TABLE.suspect for variant in variants for one in suspect.on(variant).off["any"]}
    settings -= {"--dtype bfloat16"} if engine == "llamacpp" else set()  # a suspect only where the flag is given
    return [*sorted(setting for setting in settings if setting.startswith("-")), CONTROLS[engine]]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z\d-]*[a-z\d](?![\w*-])", text)) - OF_OLDER_RELEASES - OF_RERAIL


@pytest.fixture(scope="module")
def engines():
    """For each engine, its flags, and the settings of a restart that it refuses."""
    answers = {}
    for engine, parser in PARSERS.items():
        env = os.environ | on_the_cpu({"SGLANG_USE_CPU_ENGINE": "1", "VLLM_NO_USAGE_STATS": "1"}, ENGINES / engine)
        said = subprocess.check_output([python(engine), "-c", parser + PARSE, *restart_flags(engine)], env=env)
        answers[engine] = json.loads(said.splitlines()[-1])

    def help_after(setting):
        command = [program("llama.cpp", "llama-server"), *setting.split(), "--help"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    refused = [setting for setting in restart_flags("llamacpp") if help_after(setting).returncode]
    return answers | {"llamacpp": {"refused": refused, "flags": flags_in(help_after("").stdout)}}


@pytest.mark.parametrize("engine", CONTROLS)
def test_an_engine_takes_every_setting_of_a_restart(engines, engine):
    assert engines[engine]["refused"] == [CONTROLS[engine]]


@pytest.mark.parametrize("engine", CONTROLS)
def test_an_engine_has_every_flag_of_its_fixes(engines, engine):
    fixes = [spellings.get(engine, "") for spellings in table("fixes", dict[str, dict[str, str]]).values()]
    fixes += [rule.fix for rule in (*KNOWN_CAUSES, *CHECKS) if rule.engines == [engine]]
    assert flags_in(" ".join(fixes)) - {*engines[engine]["flags"]} == set()


def test_some_engine_has_every_flag_that_a_row_names(engines):
    rows = [*KNOWN_CAUSES, *CHECKS]
    named = " ".join([*(rule.fix for rule in rows), *(name for row in (*rows, *TABLE.suspect) for name in row.when)])
    real = {name_of(flag) for engine in engines.values() for flag in engine["flags"]}
    assert {flag for flag in flags_in(named) if name_of(flag) not in real} == set()
