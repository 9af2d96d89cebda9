import sys
from itertools import combinations

import pytest

from rerail.proxy.client import Client, base_url
from rerail.proxy.server import listening
from rerail.tools.doctor import restarts
from rerail.tools.doctor.files.launch_file import parse_launch
from rerail.tools.doctor.findings import Case, Findings
from rerail.tools.doctor.restarts.search import search
from rerail.tools.doctor.restarts.suspects import Suspect, named, suspects_in
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import connect
from testbed.dialects import Reply
from testbed.scripted import Scripted
from testbed.servers import free_port
from tests.tools.doctor.files.samples import DCP, OSCAR, OSCAR_LOG, setup_of
from tests.tools.scan.logs import user

CASE = Case("/v1/chat/completions", ({"messages": [user("Repeat: the secret apple.")]},), expected="apple")
EIGHT = [Suspect(name, "kernels") for name in "abcdefgh"]


def searched(is_cured, lead=None):
    tried = set()

    def cures(off):
        tried.add(names := frozenset(suspect.name for suspect in off))
        return bool(is_cured(names))

    return [{suspect.name for suspect in cure} for cure in search(EIGHT, cures, lead)], len(tried)


def test_one_culprit_of_eight_takes_at_most_six_restarts():
    for name in "abcdefgh":
        found, runs = searched(lambda off, name=name: name in off)
        assert found == [{name}] and runs <= 6


def test_two_faults_are_one_cure_and_a_fault_that_needs_two_features_has_two():
    for pair in map(set, combinations("abcdefgh", 2)):
        assert searched(pair.issubset)[0] == [pair]
        assert sorted(map(min, searched(pair.intersection)[0])) == sorted(pair)


@pytest.fixture
def by_hand(stack, http, tmp_path):
    """A user who restarts with each command that the doctor prints. The server is sound if `is_sound(launch)`."""

    async def follow(launch, is_sound, log=None, case=CASE):
        upstream = Scripted(lambda _: Reply("apple" if is_sound(setup.launch) else "pear"))
        server = await connect(http, await stack.enter_async_context(listening(upstream.app)))
        for _ in range(20):
            setup, findings = setup_of(tmp_path, launch=launch, log=log), Findings()
            await restarts.narrow(setup, server, case if case.private or not setup.launch.mark else None, findings, 60)
            if not findings.next_steps or not parse_launch(launch := findings.next_steps[0].reason).mark:
                return findings
        raise AssertionError("The search does not end.")

    return follow


async def test_dcp_is_found_over_several_runs_and_no_key_is_stored(by_hand, state):
    findings = await by_hand(DCP, lambda launch: "decode_context_parallel_size" not in launch.flags)
    (cause,) = findings.causes
    assert (cause.id, cause.fix) == ("parallelism", "Launch without -dcp.")
    assert [(arm.failures, arm.trials) for arm in cause.arms] == [(8, 8), (0, 8)]
    assert {"speculation", "prefix-cache"} <= {note.subject for note in findings.ruled_out}
    stored = "".join(path.read_text() for path in state.glob("*/*"))
    assert '"rerail_restarts":1' in stored and "sesame" not in stored


async def test_oscars_parts_are_tried_once_a_wide_cache_has_cured(by_hand):
    def is_sound(launch):
        return launch.flags["kv_cache_dtype"] != "int2" or launch.env["SGLANG_MIXED_KV_RECENT_TOKENS"] == "1024"

    findings = await by_hand(OSCAR, is_sound, OSCAR_LOG)
    assert [cause.id for cause in findings.causes] == ["kv-quantization"] * 2
    assert "--kv-cache-dtype bfloat16" in findings.causes[0].fix and "RECENT_TOKENS=1024" in findings.causes[1].fix
    cleared = {note.subject for note in findings.ruled_out}
    assert {"OSCAR's Lloyd-Max levels", "OSCAR's clipping", "OSCAR's calibrated rotations"} <= cleared


async def test_when_nothing_cures_it_no_cause_is_named_and_private_text_is_not_kept(by_hand, state):
    private = Case(CASE.path, CASE.bodies, expected="apple", private=True)
    findings = await by_hand("vllm serve m", lambda _: False, case=private)
    assert not findings.causes and findings.next_steps[0].subject == "No restart cured it"
    assert "secret" not in "".join(path.read_text() for path in state.glob("*/*"))


async def test_a_restart_after_which_most_requests_end_in_errors_is_no_cure(stack, http, tmp_path):
    upstream = Scripted(*[Reply("pear")] * 8, *[Reply("apple")] * 5, Reply("Down.", status=500))
    server, launch = await connect(http, await stack.enter_async_context(listening(upstream.app))), DCP
    for _ in range(2):
        await restarts.narrow(setup_of(tmp_path, launch=launch), server, CASE, findings := Findings(), 60)
        launch = findings.next_steps[0].reason
    assert findings.setup["Restarts"].splitlines()[1].startswith("0 of 0 failed")


async def test_a_failure_that_does_not_come_back_judges_no_restart(stack, http, tmp_path):
    server = await connect(http, await stack.enter_async_context(listening(Scripted(Reply("apple")).app)))
    await restarts.narrow(setup_of(tmp_path, launch=OSCAR), server, CASE, findings := Findings(), 0)
    assert "too seldom" in findings.not_tested[0].reason and not findings.causes
    advised = parse_launch(findings.next_steps[0].reason)
    assert advised.flags["kv_cache_dtype"] == "bfloat16" and "kv_cache_quant_group_size" not in advised.flags
    assert "disable_radix_cache" in advised.flags and not [name for name in advised.env if "OSCAR" in name]


def test_only_what_is_on_is_a_suspect_and_an_unknown_flag_is_one(tmp_path):
    launch = "vllm serve m --port 1 --enforce-eager --no-enable-prefix-caching --max-num-seqs 1 --fuse-everything"
    suspects = {suspect.name for suspect in suspects_in(setup_of(tmp_path, launch=launch))}
    assert "--fuse-everything" in suspects
    assert not suspects & {"CUDA graphs", "the prefix cache", "parallel requests", "speculation", "--port"}
    assert "fuse" not in named("--fuse-everything").removed_from(parse_launch(launch)).script


def restarted(tmp_path, launch, name):
    """The flags and variables of a launch without one suspect."""
    setup = setup_of(tmp_path, launch=launch)
    (suspect,) = [suspect for suspect in suspects_in(setup) if suspect.name == name]
    return " ".join(suspect.removed_from(setup.launch).script.replace("\\\n", "").split())


ATTENTION = "the attention kernels"


@pytest.mark.parametrize(
    ("launch", "suspect", "ending"),
    [
        ("sglang serve --model-path m", "CUDA graphs", "m --disable-decode-cuda-graph --disable-prefill-cuda-graph"),
        ("docker run lmsysorg/sglang:v0.5.9 sglang serve --model-path m", "CUDA graphs", "m --disable-cuda-graph"),
        (OSCAR, "CUDA graphs", " --disable-cuda-graph"),
        ("sglang serve --model-path m --enable-hicache", "the prefix cache", "m --disable-radix-cache"),
        ("vllm serve Qwen/Qwen3-8B", ATTENTION, "--attention-backend TRITON_ATTN"),
        ("vllm serve moonshotai/Kimi-K2-Instruct", ATTENTION, "--attention-backend TRITON_MLA"),
        ("vllm serve DeepSeek-V3.2 --attention-backend FLASHMLA_SPARSE", ATTENTION, "DeepSeek-V3.2"),
        ("vllm serve m --dtype half --kv-cache-dtype fp8", "KV quantization", "half --kv-cache-dtype auto"),
        ("llama-server -m m.gguf", "CUDA graphs", "GGML_CUDA_DISABLE_GRAPHS=1 llama-server -m m.gguf"),
        ("llama-server -m m.gguf", "the GPU", "--device none"),
        ("llama-server -m m.gguf -ctv q8_0 -sm tensor", ATTENTION, "m.gguf -fa off -ctv f16 -sm layer"),
        ("OLLAMA_KV_CACHE_TYPE=q8_0 ollama serve", ATTENTION, "TYPE=f16 OLLAMA_FLASH_ATTENTION=0 ollama serve"),
    ],
)
def test_a_restart_uses_flags_that_this_release_takes_for_this_model(tmp_path, launch, suspect, ending):
    assert restarted(tmp_path, launch, suspect).endswith(ending)


def test_a_variable_in_a_path_reaches_the_advice_as_it_was_written(tmp_path):
    steps = restarts.advice(setup_of(tmp_path, launch=OSCAR.replace("/zoo", "${ROT_DIR}")))
    advice = "".join(step.reason for step in steps)
    assert "PATH=${ROT_DIR}/k_rotation_hadamard.pt" in advice and "\0" not in advice


def test_a_lead_that_cures_takes_two_restarts_and_one_that_does_not_costs_one():
    for lead, most in ((EIGHT[5], 2), (EIGHT[0], 7)):
        found, runs = searched(lambda off: "f" in off, lead)
        assert found == [{"f"}] and runs <= most


@pytest.mark.parametrize(
    "script",
    ['if [ -d /m ]; then KV=fp8; fi\nvllm serve m --kv-cache-dtype "$KV"', "if [ -d /m ]; then vllm serve m; fi"],
)
async def test_the_launcher_runs_no_guess(http, script):
    client = Client(http, base_url(f"http://127.0.0.1:{free_port()}"), {})
    with restarts.Launcher(client) as launcher, pytest.raises(ToolError, match="in a branch"):
        await launcher.start(parse_launch(script))


async def test_the_launcher_ends_its_own_server_and_no_other(http, tmp_path):
    client = Client(http, base_url(f"http://127.0.0.1:{(port := free_port())}"), {})
    (tmp_path / "llama-server").write_text("import runpy; runpy.run_module('http.server', run_name='__main__')")
    serving = parse_launch(f"cd {tmp_path}\n{sys.executable} -S llama-server {port} --bind 127.0.0.1 &")
    with restarts.Launcher(client) as ours:
        assert "status 127" in await ours.start(parse_launch("./llama-server"))
        assert await ours.start(serving) == ""
        with restarts.Launcher(client) as second, pytest.raises(ToolError, match="already runs"):
            await second.start(serving)
        assert (await client.ask("/", seconds=60)).status == 200
    assert (await client.ask("/")).status == 0
