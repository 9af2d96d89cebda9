"""What a restart can switch off, and how each engine spells that."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from posixpath import dirname, join

from rerail.tools.doctor.files.launch import Launch, is_on, name_of
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import CauseId

OFTEN, SELDOM, MAY_NOT_FIT = ROUNDS = range(3)  # each is tried only if those before it cure nothing
KV_CACHE = "KV quantization"
_DCP, _EXPERTS = r"decode_context_parallel_size|dcp_\w+|cp_kv_cache_\w+", r"\w*expert_parallel\w*"
_HICACHE = r"hicache_\w+|enable_hierarchical_cache"
_QUANTIZES_KV = r"kv_\w*(?:bits|quant\w*)|SGLANG_(?:OSCAR_\w+|\w*MIXED_KV_\w+|LLOYD_MAX)"
# Without these a server does not start, answers elsewhere, or is only slower.
_NEEDED_OR_HARMLESS = re.compile(
    r"model|host|port|key|ssl|name|alias|thread|mem|max_|log|verbos|metric|trust|dir|path|dist|node|rank|parser|tool|load"
    r"|parallel|size|length|batch|layers|device|timeout|cach|graph|disable|^no_|eager|dtype|quantization|jinja|mmproj|ui"
    r"|^(?:tb?|lv|v|s|a|ts|mg|ot|seed|mlock|mmap|numa|fit|slots|props|perf|config|revision|tokenizer|n?cmoe|flash_attn)$"
)


@dataclass(frozen=True, eq=False)
class Suspect:
    name: str
    cause: CauseId
    drop: str = ""  # a pattern for the flags and variables that switch it on
    off: Mapping[str, str] = field(default_factory=dict)  # by engine, or for all as "": settings, with commas between
    when: Callable[[Setup], object] = lambda _: True
    round: int = OFTEN
    within: str = ""  # a part of this other suspect, to be tried alone once that has cured

    def settings(self, launch: Launch) -> list[str]:
        folder = dirname(launch.env.get("SGLANG_OSCAR_K_ROTATION_PATH") or "")
        settings = self.off.get(launch.engine, self.off.get("", ""))
        return settings.replace("ROTATIONS/", join(folder, "")).split(", ") if settings else []

    def removed_from(self, launch: Launch) -> Launch:
        return launch.without(self.drop).with_(*self.settings(launch))

    def remedy(self, launch: Launch) -> str:
        """Describes the change to the launch in words."""
        kept = launch.without(self.drop)
        dropped = [option[0] for option in launch.options if option not in kept.options]
        dropped += [name for name, value in launch.env.items() if value != kept.env[name]]
        added = " ".join(self.settings(launch))
        gone = ", ".join(name for name in dict.fromkeys(dropped) if name not in re.split("[ =]", added))
        return " and ".join(filter(None, (added and f"with {added}", gone and f"without {gone}")))


def _both(setting: str, **others: str) -> dict[str, str]:
    return {"vllm": setting, "sglang": setting} | others


def _of_oscar(part: str, *settings: str, when: Callable[[Setup], object] = lambda _: True) -> Suspect:
    off = {"": ", ".join(settings)}
    return Suspect(f"OSCAR's {part}", "kv-quantization", "", off, lambda s: s.is_oscar and when(s), within=KV_CACHE)


def _has_several_gpus(s: Setup) -> bool:
    is_split = any(flag in s.launch.flags for flag in ("split_mode", "ts", "tensor_split"))
    return is_split or (s.stated("tensor_parallel_size") or 1) > 1


def _uses_lloyd_max(s: Setup) -> bool:
    return is_on(s.setting("lloyd_max") or s.variable("SGLANG_LLOYD_MAX"))


# fmt: off
SUSPECTS = (
    Suspect("speculation", "speculation", r"\w*draft\w*|spec(?:ulative)?_\w+|num_speculative_tokens|ngld|ct[kv]d"),
    Suspect(KV_CACHE, "kv-quantization", _QUANTIZES_KV, when=lambda s: s.kv_type or "kv_bits" in s.launch.flags,
            off=_both("--kv-cache-dtype bfloat16",
                      llamacpp="-ctk f16, -ctv f16", ollama="OLLAMA_KV_CACHE_TYPE=f16")),
    Suspect("the RoPE settings", "context-length", r"rope_\w+|yarn_\w+"),
    Suspect("the config overrides", "checkpoint-mismatch", "override_kv|hf_overrides|json_model_override_args"),
    Suspect("cache offloading", "prefix-cache", rf"kv_transfer_config|kv_offloading_\w+|enable_lmcache|{_HICACHE}"),
    Suspect("the prefix cache", "prefix-cache", f"cache_reuse|{_HICACHE}", when=lambda s: s.caches_prefixes,
            off={"vllm": "--no-enable-prefix-caching", "sglang": "--disable-radix-cache",
                 "llamacpp": "--no-cache-prompt, --cache-ram 0"}),
    Suspect("CUDA graphs", "kernels", when=lambda s: s.engine != "llamacpp" or "gpu_layers" in s.launch.flags,
            off={"vllm": "--enforce-eager", "sglang": "--disable-cuda-graph",
                 "llamacpp": "GGML_CUDA_DISABLE_GRAPHS=1"}),
    Suspect("overlapped scheduling", "concurrency",
            off={"vllm": "--no-async-scheduling", "sglang": "--disable-overlap-schedule",
                 "llamacpp": "--no-cont-batching"}),
    Suspect("decode context parallelism (DCP)", "parallelism", _DCP,
            when=lambda s: (s.stated("decode_context_parallel_size") or 1) > 1),
    Suspect("the replaced chat template", "chat-template", "chat_template(?:_file)?|no_jinja"),
    Suspect("the sampling defaults", "sampling",
            r"temperature|top_[kp]|min_p|\w+_penalty|repeat_last_n|(?:dry|xtc|mirostat)\w*|\w*generation_config"),
    Suspect("--ignore-eos", "stop-set", "ignore_eos"),
    Suspect("shifting and truncation", "context-length", "context_shift|allow_auto_truncate"),
    Suspect("adapters", "checkpoint-mismatch", r"\w*lora\w*|control_vector\w*"),
    Suspect("float16", "overflow-fp16", off={"": "--dtype bfloat16"}, when=lambda s: s.in_float16),

    _of_oscar("Lloyd-Max levels", "SGLANG_LLOYD_MAX=0", when=_uses_lloyd_max),
    _of_oscar("narrow windows", "SGLANG_ENABLE_MIXED_KV_WINDOWS=1",
              "SGLANG_MIXED_KV_PREFIX_TOKENS=256", "SGLANG_MIXED_KV_RECENT_TOKENS=1024"),
    _of_oscar("clipping", "SGLANG_OSCAR_K_CLIP_RATIO=0", "SGLANG_OSCAR_V_CLIP_RATIO=0"),
    _of_oscar("calibrated rotations", "SGLANG_OSCAR_K_ROTATION_PATH=ROTATIONS/k_rotation_hadamard.pt",
              "SGLANG_OSCAR_V_ROTATION_PATH=ROTATIONS/v_rotation_hadamard.pt"),

    Suspect("the attention kernels", "kernels", r"(?i)\w*attention_backend|cache_type_v", round=SELDOM,
            off={"vllm": "--attention-backend TRITON_ATTN", "sglang": "--attention-backend triton",
                 "llamacpp": "-fa off", "ollama": "OLLAMA_FLASH_ATTENTION=0"}),
    Suspect("the chosen MoE kernels", "kernels", r"moe_\w*backend", round=SELDOM),
    Suspect("parallel requests", "concurrency", round=SELDOM,
            off={"vllm": "--max-num-seqs 1", "sglang": "--max-running-requests 1", "llamacpp": "-np 1",
                 "ollama": "OLLAMA_NUM_PARALLEL=1"}),
    Suspect("the size of prefill chunks", "chunked-prefill", round=SELDOM,
            off={"vllm": "--max-num-batched-tokens 32768", "sglang": "--chunked-prefill-size -1",
                 "llamacpp": "-b 4096, -ub 4096"}),
    Suspect("the window-sized cache", "sliding-window", when=lambda s: s.sliding_window, round=SELDOM,
            off={"vllm": "--disable-hybrid-kv-cache-manager", "sglang": "--disable-hybrid-swa-memory",
                 "llamacpp": "--swa-full"}),
    Suspect("the custom all-reduce", "parallelism", when=_has_several_gpus, round=SELDOM,
            off=_both("--disable-custom-all-reduce")),
    Suspect("direct copies between GPUs", "parallelism", when=_has_several_gpus, round=SELDOM,
            off=_both("NCCL_P2P_DISABLE=1", llamacpp="-sm layer")),
    Suspect("expert parallelism", "parallelism", _EXPERTS, round=SELDOM),

    Suspect("quantization on loading", "weight-quantization", "quantization|weights|weight_bits", round=MAY_NOT_FIT),
    Suspect("several GPUs", "parallelism", f"{_DCP}|{_EXPERTS}", when=_has_several_gpus, round=MAY_NOT_FIT,
            off=_both("--tensor-parallel-size 1", llamacpp="-sm none")),
    Suspect("the GPU", "kernels", when=lambda s: "gpu_layers" in s.launch.flags, round=MAY_NOT_FIT,
            off={"llamacpp": "--device none"}),
)
# fmt: on


def suspects_in(setup: Setup) -> list[Suspect]:
    """Lists the features that are on, and each flag that we know nothing of, in the order in which they are tried."""
    launch = setup.launch
    known = [s for s in SUSPECTS if s.when(setup) and (s.within or _differs(launch, s.removed_from(launch)))]
    rest = (option[0] for option in without(launch, known).options if option in launch.options)
    unknown = [flag for flag in dict.fromkeys(rest) if not _NEEDED_OR_HARMLESS.search(name_of(flag))]
    return sorted([*known, *map(named, unknown)], key=lambda suspect: suspect.round)


def switches(cause: CauseId, engine: str) -> str:
    """Lists the settings with which an engine switches off the suspects for a cause."""
    settings = (suspect.off.get(engine) for suspect in SUSPECTS if suspect.cause == cause)
    return ", or ".join(setting.replace(", ", " ") for setting in settings if setting)


def named(name: str) -> Suspect:
    unknown = Suspect(name, "kernels", re.escape(name_of(name)), round=SELDOM)
    return next((suspect for suspect in SUSPECTS if suspect.name == name), unknown)


def names(suspects: list[Suspect]) -> str:
    *others, last = [suspect.name for suspect in suspects]
    return f"{', '.join(others)} and {last}" if others else last


def without(launch: Launch, suspects: Iterable[Suspect]) -> Launch:
    for suspect in suspects:
        launch = suspect.removed_from(launch)
    return replace(launch, mark="")


def _differs(launch: Launch, other: Launch) -> bool:
    return (launch.flags, launch.env) != (other.flags, other.env)
