"""A server's log since its last start, and the settings that it prints."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rerail.tools.doctor.files.launch import name_of
from rerail.tools.doctor.files.text import read_text

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# The line with which an engine begins each start.
_STARTS = {
    "vllm": "non-default args:",
    "sglang": "server_args=",
    "ollama": 'msg="server config"',
    "llamacpp": "system_info: n_threads",
}
_REPEATS_THE_LAUNCH = re.compile(r"non-default args|server_args=|args: Namespace\(|server config|^\++ |^export ")
_QUOTES_A_REQUEST = re.compile(
    r"Receive|Finish:|Generated response|SamplingParams|sampling_params|[ (\"]prompt\"?[:=]|request:|launch_slot_|- kv "
)
_SETTING = re.compile(r"""(?<![\w./-])([A-Za-z]\w{1,63}+)["']?(?: *= *|: ?)["']?(?=([\w.+-]++)(?![/(:]| *=))""")
_NAMESPACE = re.compile(r"^[A-Za-z]+\.(?=[A-Za-z])")  # as in torch.float16
_OPENING = 2**20  # characters after a start, in which it has said all it will of its settings


@dataclass(frozen=True)
class Log:
    text: str = ""
    engine: str = ""
    first_line: int = 1

    def line_at(self, index: int) -> int:
        return self.first_line + self.text.count("\n", 0, index)

    @cached_property
    def settings(self) -> dict[str, dict[str, str]]:
        """Maps each name to its values, and those to where they stand. What the engine resolved replaces its input."""
        given: dict[str, dict[str, str]] = {}
        resolved: dict[str, dict[str, str]] = {}
        for number, line in enumerate(self.text[:_OPENING].split("\n"), self.first_line):
            if not (repeats := _REPEATS_THE_LAUNCH.search(line)) and _QUOTES_A_REQUEST.search(line):
                continue
            for name, value in _SETTING.findall(line):
                if value := _NAMESPACE.sub("", value.rstrip(".")):
                    into = given if repeats or name.isupper() else resolved
                    key = name if name.isupper() else name_of(name)
                    into.setdefault(key, {}).setdefault(value, f"{name}={value} on line {number}")
        return given | resolved


def read_log(path: Path) -> Log:
    text = _COLOUR.sub("", read_text(path, errors="replace"))
    engine = next((engine for engine, start in _STARTS.items() if start in text), "")
    if not engine or text.count(_STARTS[engine]) == 1:
        return Log(text, engine)
    start = text.rfind("\n", 0, text.rindex(_STARTS[engine])) + 1
    return Log(text[start:], engine, text.count("\n", 0, start) + 1)
