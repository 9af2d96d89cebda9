"""A server's log since its last start, and the settings that it prints."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rerail.tools.doctor.files.launch import NAMES, name_of
from rerail.tools.doctor.files.text import read_text

_Settings = dict[str, dict[str, str]]  # for each name its values, and for each of those where it stands

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_REPEATS_THE_LAUNCH = re.compile(r"non-default args|server_args=|args: Namespace\(|server config|^\++ |^export ")
_QUOTES_A_REQUEST = re.compile(
    r"Receive|Finish:|Generated response|SamplingParams|sampling_params|[ (\"]prompt\"?[:=]|request:|launch_slot_|- kv "
)
_TRAFFIC_FOLLOWS = re.compile(
    r"Receive: |Received request|Finish: |Generated response|request\.(?:received|finished)"
    r'|[ ("]prompt"?[:=]|"(?:messages|content)":'
)
_SETTING = re.compile(r"""(?<![\w./-])([A-Za-z]\w{1,63}+)["']?(?: *= *|: ?)["']?(?=([\w.+-]++)(?![/(:]| *=))""")
_NAMESPACE = re.compile(r"^[A-Za-z]+\.(?=[A-Za-z])")  # as in torch.float16
_LONGEST_QUOTE = 240
_OPENING = 2**20  # characters after a start, in which it has said all it will of its settings


@dataclass(frozen=True)
class Log:
    text: str = ""
    engine: str = ""
    first_line: int = 1

    @property
    def opening(self) -> str:
        return self.text[:_OPENING]

    def told(self, what: str) -> str:
        """Returns the version, the model or the speculation that the log names, if it does."""
        return found[1] if (found := re.search(NAMES.logged[what], self.opening)) else ""

    def quote(self, pattern: str) -> str:
        """Quotes the first line that has the pattern, with its number, or returns an empty string.

        A match inside a logged prompt or reply does not count, since those are a user's words and not the engine's.
        """
        text, search = self.text, re.compile(pattern).search
        found = search(text)
        while found and _TRAFFIC_FOLLOWS.search(text, text.rfind("\n", 0, found.start()) + 1, found.start()):
            found = search(text, text.find("\n", found.start()) + 1 or len(text))
        if not found:
            return ""
        number = self.first_line + text.count("\n", 0, found.start())
        start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _LONGEST_QUOTE // 2)
        line = text[start : start + _LONGEST_QUOTE].partition("\n")[0].strip()
        return f"Line {number} of the log: {line}"

    @property
    def arguments(self) -> _Settings:
        """The settings that the engine says it was given."""
        return self._printed[0]

    @cached_property
    def settings(self) -> _Settings:
        """All settings. What the engine resolved replaces its input."""
        return self._printed[0] | self._printed[1]

    @cached_property
    def _printed(self) -> tuple[_Settings, _Settings]:
        given: _Settings = {}
        resolved: _Settings = {}
        for number, line in enumerate(self.opening.split("\n"), self.first_line):
            if not (repeats := _REPEATS_THE_LAUNCH.search(line)) and _QUOTES_A_REQUEST.search(line):
                continue
            for name, value in _SETTING.findall(line):
                if value := _NAMESPACE.sub("", value.rstrip(".")):
                    into = given if repeats or name.isupper() else resolved
                    key = name if name.isupper() else name_of(name)
                    into.setdefault(key, {}).setdefault(value, f"{name}={value} on line {number}")
        return given, resolved


def read_log(path: Path) -> Log:
    text = _COLOUR.sub("", read_text(path, errors="replace"))
    starts = ((engine, signs.start) for engine, signs in NAMES.engines.items() if signs.start and signs.start in text)
    engine, line = next(starts, ("", ""))
    if not engine or text.count(line) == 1:
        return Log(text, engine)
    start = text.rfind("\n", 0, text.rindex(line)) + 1
    return Log(text[start:], engine, text.count("\n", 0, start) + 1)
