"""Settings that the log prints with another value than the launch gave them."""

import math
import re
from collections.abc import Iterator

from rerail.tools.doctor.files.launch import NAMES, name_of
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.files.shell import UNEXPANDED
from rerail.tools.doctor.findings import HINT, SHOWN, Cause

_ENGINE_START = re.compile(r"(?:SGLANG|VLLM|OLLAMA|LLAMA_ARG|COLI|GGML)_")
_NOT_COMPARED = re.compile("|".join(NAMES.not_compared.split()))
_SWITCHES = ("allow", "enable", "disable", "skip", "force", "use", "no")
_BOOLEANS = dict.fromkeys(("1", "true", "on", "yes", "enabled"), "1")
_BOOLEANS |= dict.fromkeys(("0", "false", "off", "no", "none", "disabled"), "0")
_SAME = _BOOLEANS | {"half": "float16", "fp16": "float16", "bf16": "bfloat16", "float": "float32"}


def check(setup: Setup) -> Iterator[Cause]:
    logged = setup.log.settings
    for spelling, name, value in _asked(setup):
        if _NOT_COMPARED.search(name_of(_ENGINE_START.sub("", name))) and "CHECK" not in name:
            continue
        for values in (logged[key] for key in _logged_as(name, setup) if key in logged):
            if not any(_agree(name, meant, other) for other in values for meant in _meanings(name, value, setup)):
                evidence = f"The launch has {spelling}, but the log has {[*values.values()][-1]}. The server uses that."
                fix = f"Find what overrides {spelling}, such as a wrapper script, a service file or an older process."
                # An engine may print its own name for a backend or an algorithm.
                is_a_name = value[0].isalpha() and value.lower() not in _SAME and "type" not in name.lower()
                yield Cause("setting-ignored", HINT if is_a_name else SHOWN, evidence, fix)
                break


def _asked(setup: Setup) -> Iterator[tuple[str, str, str]]:
    """Yields each setting as it was spelt, with its name and value. A log may echo the variables of its launch."""
    launch = setup.launch.without_keys()  # the log may hold an older key, which we would not know to mask
    variables = {name: [*values][-1] for name, values in setup.log.settings.items()} | launch.unseen | launch.env
    yield from (
        (f"{name}={value}", name, value) for name, value in variables.items() if value and _ENGINE_START.match(name)
    )
    for name, option in {name_of(option[0]).removeprefix("no_"): option for option in launch.options}.items():
        if "." not in option[0]:
            yield " ".join(option), name, launch.flags[name]


def _logged_as(name: str, setup: Setup) -> list[str]:
    """Lists the names under which a log may print a setting: SGLANG_OSCAR_K_CLIP_RATIO may be `k_clip`."""
    if not name.isupper() or name.startswith("OLLAMA_"):  # Ollama's runners print figures of their own
        return [name]
    words = _ENGINE_START.sub("", name).lower().split("_")
    ends = range(len(words) - (words[-1] in ("ratio", "tokens", "size")), len(words) + 1)
    runs = ["_".join(words[start:end]) for end in ends for start in range(end - 1)]
    if switch := next((word for word in words if word in _SWITCHES), ""):  # its last words name what it switches
        runs = [run for run in runs if switch in run.split("_") or (switch == "enable" and run == "_".join(words[1:]))]
    is_flag = name.startswith("LLAMA_ARG_")
    # A run that is also a flag's name, such as max_model_len, is that flag.
    own = [run for run in runs if name_of(run) == run and run not in setup.launch.flags and not is_flag]
    return [name, name_of("_".join(words)), *own]


def _meanings(name: str, value: str, setup: Setup) -> list[str]:
    """Lists the values that a log may print for this one. llama.cpp may print a slot's share of the context."""
    is_shared = setup.engine == "llamacpp" and name_of(name.removeprefix("LLAMA_ARG_")) == "context_length"
    return [value, str(setup.context_per_request)] if is_shared else [value]


def _agree(name: str, asked: str, logged: str) -> bool:
    """Whether two spellings mean the same value. Those that cannot be compared count as the same."""
    ours, theirs = (_SAME.get(value.lower(), value.lower()) for value in (asked, logged))
    leaves_choice = ours in ("auto", "-1") or (asked == "0" and not name.isupper() and logged.lower() not in _BOOLEANS)
    if leaves_choice or UNEXPANDED in asked or theirs == "auto" or not re.fullmatch(r"[\w.+-]+", ours):
        return True
    numbers = [float(value) for value in (ours, theirs) if re.fullmatch(r"-?\d+\.?\d*(?:e[+-]?\d+)?", value)]
    if len(numbers) == 2:
        is_padded = "context" in name_of(name.removeprefix("LLAMA_ARG_"))
        is_switch = logged.lower() in _BOOLEANS and not logged.isdigit()
        if is_switch:
            return bool(numbers[0]) == bool(numbers[1])
        return math.isclose(*numbers, rel_tol=0.15 if is_padded else 1e-3, abs_tol=256 if is_padded else 1e-4)
    return len(numbers) == 1 or theirs.startswith(ours.replace("-", "_")) or ours.startswith(theirs)
