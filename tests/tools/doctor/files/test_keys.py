"""However a key reaches the server, it reaches no report, restart command or saved search."""

import json
import re
import subprocess

import pytest

from rerail.tools.doctor.diagnose import Options, diagnose
from rerail.tools.doctor.files.launch_file import parse_launch
from rerail.tools.doctor.findings import Case
from rerail.tools.doctor.report import report_of
from rerail.tools.doctor.restarts.saved import SavedSearch
from tests.tools.doctor.files.samples import setup_of

LAUNCHES = {
    "exported": "export VLLM_DOOR=KEY\nvllm serve m --api-key $VLLM_DOOR",
    "quoted": 'export DOOR="KEY"\nvllm serve m --api-key="${DOOR}"',
    "through two variables": "export A=KEY\nexport B=$A\nllama-server --api-key $B",
    "a default": "export DOOR=${DOOR:-KEY}\nsglang serve --api-key $DOOR",
    "part of the key": "export TAIL=KEY\nvllm serve m --api-key team-$TAIL",
    "into a variable": "export DOOR=KEY\nVLLM_API_KEY=$DOOR vllm serve m",
    "through a command": "DOOR=KEY\nvllm serve m --api-key $(echo $DOOR | rev)",
    "written twice": "export DOOR=KEY\nvllm serve m --api-key KEY",
    "of another command": "export HUB=KEY\nhf auth login --token $HUB\nvllm serve m",
    "in an array": '#!/bin/bash\nexport DOOR=KEY\nARGS=(--api-key "$DOOR")\nvllm serve m "${ARGS[@]}"',
    "after sudo": "sudo DOOR=KEY vllm serve m --api-key KEY",
    "in a container": "DOOR=KEY\ndocker run -e DOOR --label door=$DOOR vllm/vllm-openai --api-key $DOOR",
    "in a container's shell": "docker run -e DOOR=KEY ours bash -c 'vllm serve m --api-key $DOOR'",
    "Compose": "llm:\n image: vllm/vllm-openai\n environment:\n  DOOR: KEY\n command: --api-key $$DOOR",
    "Kubernetes": "image: vllm/vllm-openai\nargs: [--api-key, $(DOOR)]\nenv: [{name: DOOR, value: KEY}]",
    "systemd": "[Service]\nEnvironment=DOOR=KEY\nExecStart=/bin/vllm serve m --api-key ${DOOR}",
    "PowerShell": '$env:DOOR = "KEY"\nllama-server --api-key $env:DOOR',
    "cmd": "set DOOR=KEY\nllama-server.exe --api-key %DOOR%",
    "a password": "VLLM_PASS=KEY vllm serve m",
    "in a misspelt variable": "export VLLM_USE_DEEP_GEM=KEY\nvllm serve m --api-key $VLLM_USE_DEEP_GEM",
}


@pytest.mark.parametrize("key", ["opensesame", "7xq2"])
@pytest.mark.parametrize("form", LAUNCHES)
async def test_a_key_is_neither_shown_nor_stored(tmp_path, saved, state, form, key):
    launch = re.sub(r"\bKEY\b", key, LAUNCHES[form])
    report = report_of(await diagnose(Options(launch=saved(launch)))).data
    assert key in launch and report["setup"]["Launch command"] and key not in json.dumps(report)
    SavedSearch.begin(setup_of(tmp_path, launch=launch), Case("/v1/completions", ({},))).write_script(1)
    assert key not in "".join(path.read_text() for path in state.glob("*/*"))


async def test_the_log_gives_away_neither_the_key_nor_an_older_one(saved):
    log = saved("VLLM_DOOR=olderone\nUnknown vLLM environment variable: opensesame")
    result = await diagnose(Options(launch=saved(LAUNCHES["exported"].replace("KEY", "opensesame")), log=log))
    text = json.dumps(report_of(result).data)
    assert "Line 2 of the log" in text and "opensesame" not in text and "olderone" not in text


def test_a_short_key_spoils_no_other_setting():
    script = parse_launch("VLLM_USE_V1=1 TWO_PASS=1 vllm serve /vllm/m --api-key vllm -tp 1").without_keys().script
    assert script.split() == "VLLM_USE_V1=1 \\ TWO_PASS=1 \\ vllm serve /vllm/m \\ --api-key $API_KEY \\ -tp 1".split()  # noqa: SIM905


def test_the_folder_of_a_key_file_is_no_key():
    launch = parse_launch('BASE=/srv/models\nvllm serve $BASE/m --api-key "$(cat $BASE/key)"')
    assert "vllm serve /srv/models/m" in launch.without_keys().script


def test_the_shell_supplies_what_was_hidden():
    script = parse_launch("export DOOR=opensesame\nllama-server --api-key $DOOR").without_keys().script
    server = 'llama-server() { echo "$DOOR" "$@"; }\n'
    said = subprocess.check_output(["bash", "-c", f"DOOR=a API_KEY=b\n{server}{script}"], text=True)
    assert said == "a --api-key b\n"
