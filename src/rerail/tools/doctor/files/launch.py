"""How a server is started: its command and its environment, which can be changed and written out again."""

import re
import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from rerail.guard.masking import masked
from rerail.tools.doctor.files.shell import LIVE, spelt

Option = tuple[str, ...]  # a flag as it was spelt, and its values
MARK = "# rerail restart "

# One name for each setting, whichever engine, flag or log line spells it.
_SPELLINGS = {
    "model": "m model_path model_tag hf hfr hf_repo",
    "tensor_parallel_size": "tp tp_size",
    "pipeline_parallel_size": "pp pp_size",
    "decode_context_parallel_size": "dcp dcp_size",
    "enable_expert_parallel": "ep",
    "expert_parallel_size": "ep_size",
    "speculative_config": "sc",
    "quantization": "q",
    "context_length": "c ctx_size n_ctx max_model_len max_seq_len",
    "parallel": "np n_parallel n_seq_max num_parallel",
    "batch_size": "b",
    "ubatch_size": "ub",
    "cache_type_k": "ctk",
    "cache_type_v": "ctv",
    "kv_cache_dtype": "kv_cache_type",
    "flash_attn": "fa flash_attention",
    "rope_freq_base": "freq_base",
    "rope_freq_scale": "freq_scale",
    "split_mode": "sm",
    "gpu_layers": "ngl n_gpu_layers",
    "device": "dev",
    "cache_ram": "cram",
    "no_cont_batching": "nocb",
    "cont_batching": "cb",
    "special": "sp",
    "temperature": "temp",
    "spec_draft_model": "md model_draft",
    "spec_draft_hf": "hfd hfrd hf_repo_draft",
    "tokenizer": "tokenizer_path",
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_FLAG_VARIABLE = re.compile(r"(?:LLAMA_ARG|OLLAMA)_(\w+)")  # these engines take their options from the environment
_SECRET = re.compile(r"(?:^|[_-])(?:api[_-]?)?(?:keys?|secret|passw(?:or)?d|token|hft|credentials)$", re.I)
_OFF = ("0", "false", "off", "no", "none", "disabled", "")


def name_of(spelling: str) -> str:
    name = spelling.lstrip("-").partition(".")[0].replace("-", "_").lower()
    return _NAMES.get(name, name)


def is_on(value: str | None) -> bool:
    return value is not None and value.lower() not in _OFF


@dataclass(frozen=True)
class Launch:
    engine: str = ""
    program: tuple[str, ...] = ()  # up to the first flag; in a container, what follows the image
    options: tuple[Option, ...] = ()
    env: dict[str, str | None] = field(default_factory=dict)  # None is a variable to unset
    before: tuple[tuple[str, ...], ...] = ()  # commands such as `cd` and `source`
    container: tuple[str, ...] = ()  # `docker run` and its words up to the image, but for `-e`
    shell: tuple[str, ...] = ()  # `bash -c` in the container, if the program is its script
    unseen: dict[str, str] = field(default_factory=dict)  # variables that are set, but do not reach the server
    mark: str = ""  # of a command that the doctor wrote: which search it belongs to, and what it switches off

    @cached_property
    def flags(self) -> dict[str, str]:
        """By `name_of`. A switch is "true", and `--no-x` also makes x "false"."""
        named = ((_FLAG_VARIABLE.fullmatch(name), value) for name, value in self.env.items())
        flags = {name_of(found[1]): value for found, value in named if found and value}
        if self.program[-2:-1] == ("serve",) or (self.container and self.engine == "vllm" and len(self.program) == 1):
            flags["model"] = self.program[-1]
        for flag, *values in self.options:
            name = name_of(flag)
            repeats = name in flags and (name == "override_kv" or "." in flag)
            flags[name] = " ".join([flags[name], *values] if repeats else values) or "true"
            if name.startswith("no_"):
                flags[name[3:]] = "false"
        return flags

    def without(self, pattern: str) -> Self:
        """Drops the flags and variables whose names match."""
        options = tuple(option for option in self.options if not re.fullmatch(pattern, name_of(option[0])))
        dropped = [name for name in self.env if re.fullmatch(pattern, _setting_in(name))]
        return replace(self, options=options, env=self.env | dict.fromkeys(dropped))

    def with_(self, *settings: str) -> Self:
        """Each is `NAME=value` or `--flag value`, and takes the place of what was there."""
        launch = self
        for setting in settings:
            if setting.startswith("-"):
                flag, *values = setting.split()
                launch = launch.without("(no_)?" + name_of(flag).removeprefix("no_"))
                launch = replace(launch, options=(*launch.options, (flag, *values)))
            else:
                name, _, value = setting.partition("=")
                launch = replace(launch, env=launch.env | {name: value})
        return launch

    def keyless(self) -> Self:
        """Each key becomes a variable that the user's shell supplies."""
        env = {name: value and _hidden(name, value) for name, value in self.env.items()}
        options = tuple((flag, *(_hidden(flag, value) for value in values)) for flag, *values in self.options)
        program, container, *before = (tuple(map(masked, w)) for w in (self.program, self.container, *self.before))
        return replace(self, env=env, options=options, program=program, container=container, before=tuple(before))

    @property
    def script(self) -> str:
        """For a POSIX shell, one setting a line."""
        return f"{MARK}{self.mark}\n" * bool(self.mark) + self._commands()

    def _commands(self) -> str:
        variables = [f"{name}={spelt(value)}" for name, value in self.env.items() if value is not None]
        command = [_line(words) for words in (self.program, *self.options) if words]
        before = [*map(_line, self.before)]
        if not self.container:
            unset = [name for name, value in self.env.items() if value is None]
            return "\n".join([*before, *[_line(("unset", *unset))] * bool(unset), " \\\n  ".join(variables + command)])
        if self.shell:
            command = [f"{_line(self.shell)} {shlex.quote(' && '.join([*before, ' '.join(command)]))}"]
        *runner, image = self.container
        lines = [_line(tuple(runner)), *(f"-e {variable}" for variable in variables), spelt(image), *command]
        return "\n".join([*([] if self.shell else before), " \\\n  ".join(lines)])


def _setting_in(variable: str) -> str:
    return name_of(found[1]) if (found := _FLAG_VARIABLE.fullmatch(variable)) else variable


def _hidden(name: str, value: str) -> str:
    is_secret = _SECRET.search(name) or masked(value) != value
    return f"{LIVE}${name.lstrip('-').upper().replace('-', '_').replace('.', '_')}{LIVE}" if is_secret else value


def _line(words: tuple[str, ...]) -> str:
    return " ".join(map(spelt, words))
