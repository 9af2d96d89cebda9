"""What the log says: lines that warn, and settings that are not what the launch asked for."""

import math
import re
from collections.abc import Iterator

from rerail.doctor.files.launch import name_of
from rerail.doctor.files.setup import Setup
from rerail.doctor.files.shell import LIVE
from rerail.doctor.findings import Cause, CauseId, Strength

HINT, LIKELY = Strength.HINT, Strength.LIKELY
_COLIBRI = (
    "Upgrade colibri past v1.1.1, whose API then stops at <|user|> and <|observation|>. Until then, start it with "
    "COLI_SERVE_ALL_STOPS=1, which may cut a tool call short."
)
_RECONVERT = "Upgrade the engine, or serve another producer's build."
# A line's pattern, what it means, and the fix.
# fmt: off
_LINES: tuple[tuple[CauseId, Strength, str, str, str], ...] = (
    ("stop-set", LIKELY, r"(?<!batched )serve mode: filtered \d+ non-EOS",
     "Most tokens that end a turn are not armed", _COLIBRI),
    ("stop-set", HINT, r"filtered \d+ non-EOS stop", "Only the API layer stops at role markers", _COLIBRI),
    ("overflow-fp16", HINT, r"Casting torch.bfloat16 to torch.float16|Falling back to (?:torch.)?float16",
     "A bfloat16 model runs in float16", "--dtype bfloat16, or float32 where the device lacks it."),
    ("overflow-fp16", LIKELY, r"NaNs? (?:detected|in the logits)|probability tensor contains either",
     "The logits were NaN", ""),
    ("overflow-fp16", HINT, r"token repeat limit reached", "Ollama cut a flood of one token, as NaN logits give", ""),
    ("checkpoint-mismatch", LIKELY, r"w1_weight_\w+ must match w3", "Fused weights share one scale", _RECONVERT),
    ("checkpoint-mismatch", LIKELY,
     r"not found in params_dict|weights were not initialized|[Ss]kipp(?:ing|ed) (?:loading )?(?:\w+ )?weights?\b",
     "The loader left weights out", _RECONVERT),
    ("kv-quantization", HINT, r"KV cache scaling factor 1\.0|scaling factors of 1\.0",
     "The fp8 cache has no calibrated scales", "--kv-cache-dtype bfloat16, or calibrate the scales."),
    ("context-length", LIKELY, r"truncating input (?:prompt|messages)", "Ollama cut a prompt silently",
     "Raise OLLAMA_CONTEXT_LENGTH, or the option num_ctx."),
    ("context-length", LIKELY, r"slot context shift|\| context shift|context limit hit - shifting",
     "The middle of a full context was dropped", "Raise the context, and switch shifting off."),
    ("context-length", LIKELY, r"possible training context overflow|model was trained on only",
     "The context is longer than the model's", "Lower -c, or add the publisher's RoPE scaling."),
    ("bos", HINT, r"adding bos token to prompt which already has it|prompt starts with 2 BOS",
     "A prompt had two BOS tokens", "Take the BOS out of the template or the prompt."),
    ("tokenizer", LIKELY, r"missing pre-tokenizer type", "The GGUF splits text wrongly", "Convert the model again."),
    ("concurrency", LIKELY, r"memory leak detected|double free", "Cache slots were lost or freed twice",
     "Upgrade, and keep the memory check on."),
    ("corrupt-files", LIKELY, r"not within the file bounds|incomplete metadata, file not fully|has invalid data",
     "A model file is damaged", "Download it again, and check it with --verify."),
    ("setting-ignored", HINT, r"Unknown vLLM environment variable", "A variable does nothing", "Check its spelling."),
    ("setting-ignored", LIKELY, r"quantized kv cache requested but|flash attention enabled but not supported",
     "Ollama did not apply a setting", "Check OLLAMA_FLASH_ATTENTION and OLLAMA_KV_CACHE_TYPE."),
)
# fmt: on
_LONGEST_QUOTE = 240
_ENGINE_START = re.compile(r"(?:SGLANG|VLLM|OLLAMA|LLAMA_ARG|COLI|GGML)_")
# Engines size these to the machine, or use the same word for other things.
_FREE = re.compile(
    r"mem|thread|port|host|seed|batch|_bs$|chunked_prefill_size|max_(?:running|total|num)|page_size|block_size|layers"
    r"|timeout|level|debug|name|path|dir|^(?:model|device|quantization|tokenizer|keep_alive|fit|n|t|temperature)$"
)
_BOOLEANS = dict.fromkeys(("1", "true", "on", "yes", "enabled"), "1")
_BOOLEANS |= dict.fromkeys(("0", "false", "off", "no", "none", "disabled"), "0")
_SAME = _BOOLEANS | {"half": "float16", "fp16": "float16", "bf16": "bfloat16", "float": "float32", "fp8": "fp8_e4m3"}


def check(setup: Setup) -> Iterator[Cause]:
    text, quoted = setup.log.text, set()
    for cause, strength, pattern, meaning, fix in _LINES:
        found = re.search(pattern, text)
        if not found or (number := setup.log.line_at(found.start())) in quoted:
            continue
        quoted.add(number)
        start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _LONGEST_QUOTE // 2)
        quote = text[start : start + _LONGEST_QUOTE].partition("\n")[0].strip()
        yield Cause(cause, strength, f"{meaning}. Line {number} of the log: {quote}", fix)
    yield from _contradictions(setup)


def _contradictions(setup: Setup) -> Iterator[Cause]:
    logged, launch = setup.log.settings, setup.launch
    stated = {name: [*values][-1] for name, values in logged.items() if _ENGINE_START.match(name)}  # a script's echo
    stated |= launch.unseen | {name: value for name, value in launch.env.items() if value}
    asked = [(f"{name}={value}", name, value) for name, value in stated.items() if _ENGINE_START.match(name)]
    for flag, *words in {name_of(option[0]): option for option in launch.options if "." not in option[0]}.values():
        name = name_of(flag).removeprefix("no_")
        asked.append((" ".join([flag, *words]), name, launch.flags[name]))
    for spelling, name, value in asked:
        if _FREE.search(name_of(_ENGINE_START.sub("", name))) and "CHECK" not in name:
            continue
        for values in (logged[key] for key in _logged_as(name, setup) if key in logged):
            if not any(_agree(name, meant, other) for other in values for meant in _meanings(name, value, setup)):
                evidence = f"The launch has {spelling}, but the log has {[*values.values()][-1]}. The log is what runs."
                fix = f"Find what overrides {spelling}, such as a wrapper script, a service file or an older process."
                yield Cause("setting-ignored", Strength.SHOWN, evidence, fix)
                break


def _logged_as(name: str, setup: Setup) -> list[str]:
    """A variable goes by its own name, or by some words of it: SGLANG_OSCAR_K_CLIP_RATIO is `k_clip`."""
    if not name.isupper() or name.startswith("OLLAMA_"):  # Ollama's runners print figures of their own
        return [name]
    words = _ENGINE_START.sub("", name).lower().split("_")
    runs = ["_".join(words[a:b]) for a in range(len(words)) for b in range(a + 2, len(words) + 1)]
    is_flag = name.startswith("LLAMA_ARG_")
    # A run that is also a flag's name, such as max_model_len, is that flag.
    own = [run for run in runs if name_of(run) == run and run not in setup.launch.flags and not is_flag]
    return [name, name_of("_".join(words)), *own]


def _meanings(name: str, value: str, setup: Setup) -> list[str]:
    """llama.cpp may print only a slot's share of the context."""
    is_shared = setup.engine == "llamacpp" and name_of(name.removeprefix("LLAMA_ARG_")) == "context_length"
    return [value, str(setup.slot)] if is_shared else [value]


def _agree(name: str, asked: str, logged: str) -> bool:
    """Values that cannot be compared agree."""
    ours, theirs = (_SAME.get(value.lower(), value.lower()) for value in (asked, logged))
    leaves_choice = ours in ("auto", "-1") or (asked == "0" and not name.isupper() and logged.lower() not in _BOOLEANS)
    if leaves_choice or LIVE in asked or theirs == "auto" or not re.fullmatch(r"[\w.+-]+", ours):
        return True
    numbers = [float(value) for value in (ours, theirs) if re.fullmatch(r"-?\d+\.?\d*(?:e[+-]?\d+)?", value)]
    if len(numbers) == 2:
        is_padded = "context" in name_of(name.removeprefix("LLAMA_ARG_"))
        is_switch = logged.lower() in _BOOLEANS and not logged.isdigit()
        if is_switch:
            return bool(numbers[0]) == bool(numbers[1])
        return math.isclose(*numbers, rel_tol=0.15 if is_padded else 1e-3, abs_tol=256 if is_padded else 1e-4)
    return len(numbers) == 1 or theirs.startswith(ours.replace("-", "_")) or ours.startswith(theirs)
