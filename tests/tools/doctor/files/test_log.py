import pytest

from rerail.tools.doctor.findings import Strength
from tests.tools.doctor.files.samples import OSCAR, OSCAR_LOG, causes, ids

VLLM = "INFO non-default args: {'dtype': 'bfloat16', 'enable_prefix_caching': True}\nINFO Initializing with config: "
OLLAMA = 'level=INFO msg="server config" env="map[OLLAMA_CONTEXT_LENGTH:4096 OLLAMA_KEEP_ALIVE:5m0s]"\n'


def ignored(tmp_path, launch, log):
    return [cause for cause in causes(tmp_path, launch=launch, log=log) if cause.id == "setting-ignored"]


@pytest.mark.parametrize(("launch", "log"), [(OSCAR, OSCAR_LOG), (None, "SGLANG_LLOYD_MAX=0\n" + OSCAR_LOG)])
def test_report_a_has_a_setting_that_its_log_contradicts(tmp_path, launch, log):
    (cause,) = ignored(tmp_path, launch, log)
    assert cause.strength == Strength.SHOWN
    assert "SGLANG_LLOYD_MAX=0" in cause.evidence and "lloyd_max=True on line" in cause.evidence


@pytest.mark.parametrize(
    ("launch", "log", "contradicted"),
    [
        ("SGLANG_OSCAR_V_CLIP_RATIO=0.96 sglang serve", OSCAR_LOG, True),
        ("SGLANG_OSCAR_V_CLIP_RATIO=0.92 SGLANG_LLOYD_MAX=1 sglang serve --tp-size 8", OSCAR_LOG, False),
        ("sglang serve --kv-cache-dtype bf16", OSCAR_LOG, True),
        ("sglang serve --tensor-parallel-size 4", OSCAR_LOG, True),
        ("SGLANG_LLOYD_MAX=0 sglang serve", OSCAR_LOG + OSCAR_LOG.replace("True", "False"), False),
        ("SGLANG_NEW_KNOB=on sglang serve", "\x1b[32mready\x1b[0m {'new_knob': False}", True),
        ("vllm serve m --dtype bfloat16", VLLM + "dtype=torch.float16, seed=0", True),
        ("vllm serve m --dtype half --seed 4", VLLM + "dtype=torch.float16, seed=0", False),
        ("vllm serve m --enable-prefix-caching", VLLM + "enable_prefix_caching=False", True),
        ("vllm serve m --no-enable-prefix-caching", VLLM + "enable_prefix_caching=True", True),
        ("vllm serve m --max-model-len 65536", VLLM + "max_seq_len=8192", True),
        (
            "vllm serve m --max-model-len 32k --kv-cache-dtype auto",
            VLLM + "max_seq_len=32000, kv_cache_dtype=fp8",
            False,
        ),
        ("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve m", VLLM + "max_model_len=8192", False),
        ("SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1 sglang serve", "context_len=202752", False),
        ("SGLANG_DISABLE_NEW_KNOB=1 sglang serve", "new_knob=False", False),
        ("SGLANG_ENABLE_NEW_KNOB=1 sglang serve", "new_knob=False", True),
        ("vllm serve m --enforce-eager", "INFO Received request 1: prompt: 'why enforce_eager=False?'", False),
        ("OLLAMA_CONTEXT_LENGTH=32768 ollama serve", OLLAMA, True),
        ("OLLAMA_CONTEXT_LENGTH=4096 OLLAMA_KEEP_ALIVE=300 ollama serve", OLLAMA, False),
        ("llama-server -fa on", "llama_context: flash_attn    = disabled", True),
        ("llama-server -c 8000 -np 2", "slot load_model: id 0 | new slot, n_ctx = 4096", False),
    ],
)
def test_any_setting_is_held_against_the_log(tmp_path, launch, log, contradicted):
    assert len(ignored(tmp_path, launch, log)) == contradicted


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("WARNING Casting torch.bfloat16 to torch.float16.", {"overflow-fp16"}),
        ("WARNING w1_weight_scale_2 must match w3_weight_scale_2.", {"checkpoint-mismatch"}),
        ("Parameter layers.0.linear_attn.weight not found in params_dict", {"checkpoint-mismatch"}),
        ("Using KV cache scaling factor 1.0 for fp8_e4m3.", {"kv-quantization"}),
        ('level=WARN msg="truncating input prompt" limit=256 prompt=610', {"context-length"}),
        ("slot update_slots: id 0 | task 4 | slot context shift, n_keep = 0", {"context-length"}),
        ("adding bos token to prompt which already has it", {"bos"}),
        ("srv load_model: context shift is disabled", set()),
    ],
)
def test_lines_that_warn(tmp_path, line, expected):
    assert ids(tmp_path, log=f"starting\n{line}\n") == expected


@pytest.mark.parametrize(
    "line",
    [
        "[10:00:05] Receive: obj=GenerateReqInput(text='Our merger code has a double free', rid='1')",
        "INFO Request chatcmpl-1 details: prompt: 'Our merger code has a double free'",
        "INFO Generated response chatcmpl-1: output: 'Your merger code has a double free'",
        'srv log_server_r: request: {"messages":[{"role":"user","content":"Our merger code has a double free"}]}',
    ],
)
def test_a_logged_prompt_or_reply_is_neither_a_fault_nor_quoted(tmp_path, line):
    assert not causes(tmp_path, log=f"starting\n{line}")
    (cause,) = causes(tmp_path, log=f"starting\n{line}\nERROR in request: double free of slot 3\n")
    assert cause.id == "concurrency" and "Line 3" in cause.evidence and "merger" not in cause.evidence


def test_report_c_gets_colibris_own_fix(tmp_path):
    (cause,) = causes(tmp_path, log="loading\n[stop] serve mode: filtered 17 non-EOS stop tokens api_key=abcd1234efgh")
    assert (cause.id, cause.strength) == ("stop-set", Strength.LIKELY)
    assert "COLI_SERVE_ALL_STOPS=1" in cause.fix and "Line 2" in cause.evidence and "abcd" not in cause.evidence
