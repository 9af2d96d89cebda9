"""Variables that do nothing, and those that switch a safety check off."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from rerail.tools.doctor.files.launch import is_on
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import HINT, LIKELY, Cause

# The variables that bear on output, and others that people often set. Engines have hundreds more.
_BY_START = {
    "VLLM_": """ALLOW_LONG_MAX_MODEL_LEN ATTENTION_BACKEND WORKER_MULTIPROC_METHOD USE_V1 COMPUTE_NANS_IN_LOGITS
        USE_FLASHINFER_SAMPLER USE_FLASHINFER_MOE_FP4 USE_FLASHINFER_MOE_FP8 USE_DEEP_GEMM NVFP4_GEMM_BACKEND
        MLA_DISABLE MARLIN_USE_ATOMIC_ADD BATCH_INVARIANT DISABLE_COMPILE_CACHE FLASH_ATTN_VERSION LOGGING_LEVEL
        KV_CACHE_LAYOUT ENABLE_V1_MULTIPROCESSING SKIP_P2P_CHECK ROCM_USE_AITER CPU_KVCACHE_SPACE
        OFFLOAD_WEIGHTS_BEFORE_QUANT""",
    "SGLANG_": """ALLOW_OVERWRITE_LONGER_CONTEXT_LEN ENABLE_STRICT_MEM_CHECK_DURING_IDLE
        ENABLE_STRICT_MEM_CHECK_DURING_BUSY ENABLE_MIXED_KV_WINDOWS MIXED_KV_PREFIX_TOKENS MIXED_KV_RECENT_TOKENS
        MIXED_KV_HP_MAX_SPLITS MIXED_KV_HP_DTYPE MIXED_KV_SCALE_DTYPE MIXED_KV_HP_PREFIX_POOL_TOKENS
        OSCAR_K_ROTATION_PATH OSCAR_V_ROTATION_PATH OSCAR_K_CLIP_RATIO OSCAR_V_CLIP_RATIO OSCAR_ABSORB_V_ROTATION
        OSCAR_FUSED_ROTATE_CLIP_QUANT LLOYD_MAX ENABLE_JIT_DEEPGEMM USE_AITER ENABLE_SPEC_V2 ENABLE_NAN_LOGITS_CHECK
        CHECK_KV_PAGE_INVARIANTS ENABLE_TP_MEMORY_INBALANCE_CHECK""",
    "OLLAMA_": """CONTEXT_LENGTH KV_CACHE_TYPE FLASH_ATTENTION NUM_PARALLEL KEEP_ALIVE MAX_LOADED_MODELS MAX_QUEUE
        NEW_ENGINE SCHED_SPREAD GPU_OVERHEAD LOAD_TIMEOUT LLM_LIBRARY""",
    "LLAMA_ARG_": """CTX_SIZE CACHE_TYPE_K CACHE_TYPE_V FLASH_ATTN N_PARALLEL N_GPU_LAYERS CHAT_TEMPLATE CONTEXT_SHIFT
        CHAT_TEMPLATE_FILE ROPE_FREQ_BASE ROPE_FREQ_SCALE""",
    "COLI_": "SERVE_ALL_STOPS",
    "GGML_": "CUDA_DISABLE_GRAPHS",
    "CUDA_": "VISIBLE_DEVICES",
    "NCCL_": "P2P_DISABLE",
}
KNOWN = {start + name: name for start, names in _BY_START.items() for name in names.split()}
_OF_AN_ENGINE = re.compile(r"(?:VLLM|SGLANG|OLLAMA|LLAMA_ARG|COLI)_")
# What each guards against, and whether it must be on for that.
_SAFETY_CHECKS = {
    "SGLANG_ENABLE_STRICT_MEM_CHECK_DURING_IDLE": ("cache slots that leak or are freed twice", True),
    "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": ("a context longer than the model's", False),
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": ("a context longer than the model's", False),
    "SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK": ("kernels of another version", False),
    "SGLANG_SKIP_P2P_CHECK": ("broken copies between GPUs", False),
    "SGLANG_QUANT_ALLOW_DOWNCASTING": ("weights that lose precision on loading", False),
    "FLASHINFER_DISABLE_VERSION_CHECK": ("kernels of another version", False),
}


def check(setup: Setup) -> Iterator[Cause]:
    launch = setup.launch
    for name, value in launch.env.items():
        if meant := meant_by(name):
            evidence = f"No engine that we know reads {name}. It looks like {meant}, misspelt."
            yield Cause("setting-ignored", LIKELY, evidence, f"Write {meant}={value}, or drop it.")
    for name in launch.unseen.keys() & KNOWN.keys():
        if _OF_AN_ENGINE.match(name):
            lapse, fix = ("passed into the container", "-e") if launch.container else ("exported", "export")
            evidence = f"{name} is set but not {lapse}, so the server does not see it."
            yield Cause("setting-ignored", LIKELY, evidence, f"{fix} {name}={launch.unseen[name]}")
    for name, (danger, is_safe) in _SAFETY_CHECKS.items():
        if (value := setup.variable(name)) is not None and is_on(value) != is_safe:
            evidence = f"{name}={value} switches off the check for {danger}."
            yield Cause("safety-check", HINT, evidence, f"{name}={int(is_safe)}, and heed what it then says.")


def meant_by(name: str) -> str:
    """Returns the known variable that this one is a misspelling of, if any."""
    upper = name.upper()
    if name in KNOWN:
        return ""
    # A paste loses the start of a name. A short rest, such as CONTEXT_LENGTH, may be a script's own variable.
    if cut := next((known for known in KNOWN if known.endswith(upper) and upper.count("_") >= 3), ""):
        return cut
    close = get_close_matches(upper, KNOWN, 3, 0.88)
    return next((known for known in close if _is_typo(upper, known)), "")


def _is_typo(name: str, known: str) -> bool:
    """Whether the names differ inside a word or by an underscore. Two real variables differ in a word or a number."""
    ours, theirs = name.split("_"), known.split("_")
    if len(ours) != len(theirs):
        return "".join(ours) == "".join(theirs) or sorted(ours) == sorted(word for word in theirs if word != "ENABLE")
    differing = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    return sorted(ours) == sorted(theirs) or all(
        not re.search(r"\d", a + b) and (len(b) > 1) and get_close_matches(a, [b], 1, 0.65) for a, b in differing
    )
