import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.tools.doctor import files
from rerail.tools.doctor.files.launch_file import parse_launch
from rerail.tools.doctor.files.shell import commands, shell_quoted
from rerail.tools.errors import ToolError
from tests.tools.doctor.files.samples import DCP, GEMMA, OSCAR, causes, ids, setup_of

PASTES = {
    "one line": "VLLM_USE_V1=1 vllm serve /m --dtype half -tp 2",
    "a session": "(ai) me@box:~$ export VLLM_USE_V1=1\n(ai) me@box:~$ vllm serve /m --dtype=half -tp=2 > log 2>&1 &",
    "Windows' ends and a stray space": "\ufeffVLLM_USE_V1=1 \\\r\nvllm serve /m \\  \r\n --dtype half \\\r\n -tp 2\r\n",
    "an issue": "Here's what I ran:\n```bash\nVLLM_USE_V1=1 nohup vllm serve /m --dtype half -tp 2\n```\nIt's odd.",
    "a script": """#!/bin/bash
        set -euo pipefail
        MODEL="${MODEL:-/m}"; TP=2 FAST=0
        ARGS=(--dtype half  # it's faster
              -tp "$TP")
        if [[ "$FAST" == 1 ]]; then ARGS+=(--enforce-eager); else export VLLM_USE_V1=1; fi
        [ -n "${DRAFT:-}" ] && ARGS+=(--speculative-config "$DRAFT")
        cat <<END
        vllm serve other
        END
        echo "vllm serve starts"; pkill -f "vllm serve"; sudo killall llama-server; curl -m 5 ollama serve
        exec /opt/bin/vllm serve "$MODEL" "${ARGS[@]}" | tee log""",
    "a list above": "VLLM_USE_V1=1\npython -m vllm.entrypoints.openai.api_server --model /m --dtype half -tp 2",
    "docker": "sudo docker run -it --rm --gpus all --env VLLM_USE_V1=1 vllm/vllm-openai --model /m --dtype half -tp 2",
    "docker with a shell": "docker run -e VLLM_USE_V1=1 ours bash -lc 'cd /x && vllm serve /m --dtype half -tp 2'",
    "systemd": '[Service]\nEnvironment="VLLM_USE_V1=1"\nExecStart=/usr/bin/vllm serve /m \\\n --dtype half -tp 2',
    "PowerShell": '$env:VLLM_USE_V1 = "1"\nvllm serve /m `\n --dtype half -tp 2',
    "Compose": "services:\n db:\n  image: redis\n llm:\n  image: vllm/vllm-openai\n  environment:\n   VLLM_USE_V1: 1\n"
    "  command: >\n   --model /m\n   --dtype half -tp 2",
    "variables below": "vllm serve /m --dtype half -tp 2\n\nEnvironment:\nVLLM_USE_V1=1",
    "an issue with a list below": "```sh\nvllm serve /m --dtype half -tp 2\n```\nI also set:\n- `VLLM_USE_V1=1`\n",
    "an issue with a Compose file": "```\nerror: [oops\n```\n```yaml\nllm:\n image: vllm/vllm-openai\n"
    " environment: [VLLM_USE_V1=1]\n command: |\n  /m \\\n  --dtype half -tp 2\n```",
    "inline code": "I ran `VLLM_USE_V1=1 vllm serve /m --dtype half -tp 2` and it's broken.",
    "lost backslashes": "VLLM_USE_V1=1 vllm serve /m\n    --dtype half\n    -tp 2",
    "doubled backslashes": "VLLM_USE_V1=1 vllm serve /m \\\\\n--dtype half \\\\\n-tp 2",
    "a list of arguments": "VLLM_USE_V1=1\n- vllm\n- serve\n- /m\n- '--dtype=half'\n- -tp\n- '2'",
    "the model last": "docker run -u `id -u` -e VLLM_USE_V1=1 vllm/vllm-openai --dtype half -tp 2 /m",
    "after a check": "vllm serve --help\nVLLM_USE_V1=1 vllm serve /m --dtype half -tp 2",
    "Kubernetes": "containers:\n- image: ours\n  command: [vllm, serve, /m]\n  args: [--dtype, half, -tp, 2]\n"
    "  env: [{name: VLLM_USE_V1, value: '1'}]",
}


@pytest.mark.parametrize("form", PASTES)
def test_a_launch_is_read_however_it_is_pasted_and_can_be_written_again(tmp_path, form):
    first = setup_of(tmp_path, launch=PASTES[form]).launch
    for launch in (first, parse_launch(first.script)):
        assert (launch.engine, launch.env) == ("vllm", {"VLLM_USE_V1": "1"})
        assert launch.flags == {"model": "/m", "dtype": "half", "tensor_parallel_size": "2"}


def test_the_written_command_means_to_a_shell_what_the_pasted_one_did(tmp_path):
    (tmp_path / "llama-server").write_text("import json, os, sys; print(json.dumps([os.environ['A'], *sys.argv]))")
    pasted = f"""D=$(echo here); export A="$HOME/a b"
        {sys.executable} -S llama-server -m ~/m --x '$(id) "q"' --y "$D" \\
        --z $'a\\tb' --json "{{\\"a\\": 1}}" --empty ''"""
    said = [
        subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout
        for script in (pasted, parse_launch(pasted).script)
    ]
    assert said[0] == said[1] and '$(id) "q"' in json.loads(said[0])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text("a $'\"\\;#*~(`é=", max_size=8), max_size=4), st.text("a $'\"\\;#(){}<\n=&|`", max_size=30))
def test_any_words_survive_and_no_text_breaks_the_reader(words, noise):
    assert list(commands(" ".join(map(shell_quoted, ["run", *words])), {})) == [["run", *words]]
    parse_launch(noise).without_keys()


def test_an_engine_that_we_do_not_know_is_read_too():
    launch = parse_launch("git commit -m x\npython -m mlx_lm.server --model m --draft-model d")
    assert (launch.program, launch.flags) == (("python", "-m", "mlx_lm.server"), {"model": "m", "draft_model": "d"})


def test_keys_become_variables(tmp_path):
    scripts = "".join(setup_of(tmp_path, launch=launch).launch.without_keys().script for launch in (OSCAR, DCP))
    assert "hunter" not in scripts and "sesame" not in scripts
    assert "--api-key $API_KEY" in scripts and "-e HF_TOKEN=$HF_TOKEN" in scripts and "PREFIX_TOKENS=64" in scripts


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ("vllm serve Qwen/Qwen3-8B --max-model-len 32k -tp 2 --gpu-memory-utilization 0.9", set()),
        ("VLLM_USE_FLASHINFER_MOE_FP16=1 CONTEXT_LENGTH=9 vllm serve google/gemma-3-4b-it", set()),
        ("SGLANG_ENABLE_STRICT_MEM_CHECK_DURING_BUSY=0 sglang serve --model-path zai-org/GLM-4.7 --dtype half", set()),
        ("llama-server -m gemma-3-4b-Q8_0.gguf -c 16384 -np 4 -ctk q8_0 --temp 0.7 --no-context-shift", set()),
        ("OLLAMA_CONTEXT_LENGTH=32768 OLLAMA_KV_CACHE_TYPE=q8_0 ollama serve", set()),
        ("OLLAMA_CONTEXT_LENGTH=2048", {"context-length"}),
        ("OLLAMA_CONTEXT_LENGHT=32768 ollama serve", {"setting-ignored"}),
        ("#!/bin/sh\nSGLANG_LLOYD_MAX=1\nsglang serve --model-path m", {"setting-ignored"}),
        ("export OLLAMA_NUM_PARALLEL=1\ndocker run ollama/ollama", {"setting-ignored"}),
        ("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve m", {"safety-check"}),
        ("llama-server -c 2048 -np 10", {"context-length"}),
        ("llama-server --ignore-eos -sm row --special", {"stop-set", "parallelism", "parser"}),
        ("LLAMA_ARG_CACHE_TYPE_K=q4_0 llama-server --repeat-penalty 1.8", {"kv-quantization", "sampling"}),
        ("llama-server --chat-template gemma", {"chat-template"}),
        ("vllm serve m --kv-cache-dtype fp8 --generation-config vllm", {"kv-quantization", "prefix-cache", "sampling"}),
        (
            "vllm serve m --kv-cache-dtype fp8 --no-enable-prefix-caching --tokenizer other",
            {"kv-quantization", "tokenizer"},
        ),
        ("vllm serve Qwen3-Next-80B --spec-method mtp --spec-tokens 2", {"speculation"}),
        ("vllm serve Qwen3-Next-80B -sc '{}'", {"speculation"}),
        (DCP, {"kernels", "parallelism"}),
        (OSCAR, {"safety-check", "kv-quantization", "prefix-cache"}),
    ],
)
def test_launch_checks(tmp_path, launch, expected):
    assert ids(tmp_path, launch=launch) == expected


def test_report_d_gets_its_warnings_from_the_command_alone(tmp_path):
    fixes = {(cause.id, cause.fix) for cause in causes(tmp_path, launch=GEMMA)}
    of_fp8_on_loading = {"kernels", "weight-quantization"}
    assert {id for id, _ in fixes} == {"overflow-fp16", "base-model", "bos", "setting-ignored", *of_fp8_on_loading}
    assert ("overflow-fp16", "--dtype bfloat16") in fixes
    assert ("setting-ignored", "Write VLLM_ALLOW_LONG_MAX_MODEL_LEN=1, or drop it.") in fixes


@pytest.mark.parametrize(
    ("branch", "value"),
    [
        ('GPUS=2\nif [ "$GPUS" -gt 1 ]; then KV=fp8; else KV=auto; fi', "fp8"),
        ("N=1\nif [ $N = 1 ]; then KV=fp8; elif [ $N = 2 ]; then KV=int8; else KV=auto; fi", "fp8"),
        ("N=3\nif [ $N -le 1 ]; then KV=auto; elif [ $N -lt 3 ]; then KV=int8; else KV=fp8; fi", "fp8"),
        ("if nvidia-smi | grep -q H100; then KV=fp8; else KV=auto; fi", None),
        ('KV=auto\n[ "$1" = small ] && KV=fp8', None),
        ('case "$GPU" in\n  h100|h200) KV=fp8 ;;\n  *) KV=auto ;;\nesac', None),
    ],
)
def test_a_branch_is_worked_out_or_named_and_never_guessed(branch, value):
    launch = parse_launch(f'#!/bin/bash\n{branch}\nTP=2\nvllm serve m --kv-cache-dtype "$KV" -tp $TP')
    assert launch.flags["tensor_parallel_size"] == "2" and not launch.is_conditional
    if value:
        assert (launch.flags["kv_cache_dtype"], launch.unread) == (value, ())
    else:
        assert "${KV:?" in launch.script and "$KV, which depends on a branch" in launch.unread


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("#!/bin/sh\nvllm serve m \\\n # --enforce-eager \\\n --dtype half", "--dtype, which no backslash joins"),
        ("vllm serve m --config serve.yaml", "the file that --config names"),
        ("docker run --env-file .env vllm/vllm-openai m", "the file that --env-file names"),
        ("vllm serve a --port 1 &\nvllm serve b --port 2", "2 commands that start a server"),
        ('vllm serve "$MODEL"', "the value of model"),
        ("With VLLM_MLA_DISABLE=1 it works.\n```\nvllm serve m\n```", "VLLM_MLA_DISABLE, which only the prose"),
        ("image: vllm:0.9: or later\nvllm serve m", "looks like YAML"),
        ("if [ -d /m ]; then vllm serve /m; fi", "whether this command runs"),
    ],
)
def test_what_was_not_understood_is_named(tmp_path, text, named):
    (note,) = files.check(setup_of(tmp_path, launch=text)).not_tested
    assert note.subject == "launch" and named in note.reason


def test_prose_and_other_code_blocks_add_nothing_to_the_command():
    for rest in ("\n```\nThis helps:\n```\n--enforce-eager\n```", "\n- H100\n- CUDA 13\n```"):
        assert parse_launch("```\nvllm serve m -tp 2" + rest).flags == {"model": "m", "tensor_parallel_size": "2"}


@pytest.mark.parametrize(("image", "is_dead"), [("latest", True), ("v0.35.0", True), ("v0.10.2", False)])
def test_a_variable_that_the_engine_no_longer_reads_is_named_and_never_suggested(tmp_path, image, is_dead):
    found = causes(tmp_path, launch=f"docker run -e VLLM_ATTENTION_BACKEND=FLASH_ATTN vllm/vllm-openai:{image} m")
    assert [cause.fix for cause in found] == (["Use --attention-backend."] if is_dead else [])
    assert not causes(tmp_path, launch="VLLM_ATENTION_BACKEND=FLASH_ATTN vllm serve m")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("It is broken.", "no command"), (" \n", "empty"), ("v\0l\0", "UTF-8"), ("x" * 2**21, "over 1 MB")],
    ids=range(4),
)
def test_a_file_that_is_no_launch_is_refused(tmp_path, text, complaint):
    with pytest.raises(ToolError, match=complaint):
        setup_of(tmp_path, launch=text)
