"""How a server is started: its command and its environment, which can be changed and written out again."""

import re
import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from msgspec import Struct

from rerail.guard.masking import MASK, masked
from rerail.tools.doctor.data import table
from rerail.tools.doctor.files.shell import ASSIGNMENT, UNEXPANDED, is_named_in, shell_quoted

Option = tuple[str, ...]  # a flag as it was spelt, and its values
MARK = "# rerail restart "


class _Signs(Struct):
    program: str
    image: str
    variables: str
    flags: str = ""
    start: str = ""


class _Names(Struct):
    not_compared: str
    needed_or_harmless: str
    llamacpp_ends: str
    other_shells: list[tuple[str, str]]
    gguf_keys: dict[str, str]
    spellings: dict[str, str]
    variables: dict[str, str]
    logged: dict[str, str]
    engines: dict[str, _Signs]


NAMES = table("names", _Names)
_BY_SPELLING = {spelling: name for name, spellings in NAMES.spellings.items() for spelling in spellings.split()}
_FLAG_VARIABLE = re.compile(r"(?:LLAMA_ARG|OLLAMA)_(\w+)")  # these engines take their options from the environment
_SECRET = re.compile(r"(?:^|[_-])(?:api[_-]?)?(?:keys?|secret|pass(?:wo?r?d|phrase)?|token|hft|credentials)$", re.I)
_PATH = re.compile(rf"[/.]|{UNEXPANDED}(?:~|\"?\${{?HOME)")
_DISTINCT = 8  # characters; a shorter key, such as "vllm", may also be part of an ordinary word
_OFF = ("0", "false", "off", "no", "none", "disabled", "")


def name_of(spelling: str) -> str:
    name = spelling.lstrip("-").partition(".")[0].replace("-", "_").lower()
    return _BY_SPELLING.get(name, name)


def engine_of_variable(name: str) -> str:
    return next((engine for engine, signs in NAMES.engines.items() if name.startswith(signs.variables)), "")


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
    keys: frozenset[str] = frozenset()  # see `keys_in`
    unread: tuple[str, ...] = ()  # a clause for each part of the text that was not understood
    is_conditional: bool = False  # only a shell can tell whether the script runs this command

    @cached_property
    def flags(self) -> dict[str, str]:
        """The settings, under the names that `name_of` gives. A switch is "true", and `--no-x` also makes x "false"."""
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
        """Adds or replaces settings, each written as `NAME=value` or `--flag value`."""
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

    def without_keys(self) -> Self:
        """Replaces each value that holds a key by a variable, which the user's shell must supply."""

        def word(text: str) -> str:
            assigned = ASSIGNMENT.match(text)
            return f"{assigned[1]}={self._hide(assigned[1], assigned[3])}" if assigned else self._masked(text)

        return replace(
            self,
            env={name: value and self._hide(name, value) for name, value in self.env.items()},
            unseen={name: self._hide(name, value) for name, value in self.unseen.items()},
            options=tuple((flag, *(self._hide(flag, value) for value in values)) for flag, *values in self.options),
            program=tuple(map(word, self.program)),
            container=tuple(map(word, self.container)),
            before=tuple(tuple(map(word, words)) for words in self.before),
        )

    def mask_keys(self, text: str) -> str:
        """Makes a message fit to show, if it may quote the launch or the server's output."""
        return self._masked(text).replace(UNEXPANDED, "")

    def _masked(self, text: str) -> str:
        for key in sorted(self.keys, key=len, reverse=True):
            if UNEXPANDED not in key:
                text = re.sub(re.escape(key) if len(key) >= _DISTINCT else rf"(?<==){re.escape(key)}(?!\w)", MASK, text)
        return masked(text)

    def _hide(self, name: str, value: str) -> str:
        is_key = _is_key(name, value) or self._masked(value) != value or (value in self.keys and name[0] != "-")
        variable = re.sub(r"\W", "_", name.lstrip("-")).upper()
        return f"{UNEXPANDED}${variable}{UNEXPANDED}" if is_key else value

    @property
    def script(self) -> str:
        """The command for a POSIX shell, with one setting a line."""
        return f"{MARK}{self.mark}\n{self._commands()}" if self.mark else self._commands()

    def _commands(self) -> str:
        variables = [f"{name}={shell_quoted(value)}" for name, value in self.env.items() if value is not None]
        command = [_line(words) for words in (self.program, *self.options) if words]
        before = [*map(_line, self.before)]
        if not self.container:
            if unset := [name for name, value in self.env.items() if value is None]:
                before.append(_line(("unset", *unset)))
            return "\n".join([*before, " \\\n  ".join(variables + command)])
        if self.shell:
            command = [f"{_line(self.shell)} {shlex.quote(' && '.join([*before, ' '.join(command)]))}"]
        *runner, image = self.container
        lines = [_line(tuple(runner)), *(f"-e {variable}" for variable in variables), shell_quoted(image), *command]
        return "\n".join([*([] if self.shell else before), " \\\n  ".join(lines)])


def _setting_in(variable: str) -> str:
    return name_of(found[1]) if (found := _FLAG_VARIABLE.fullmatch(variable)) else variable


def keys_in(launches: list[Launch]) -> frozenset[str]:
    """Collects the keys that any of these commands is given, and the values of the variables that they are made of."""
    variables: set[tuple[str, str]] = set()
    arguments: set[tuple[str, str]] = set()
    for launch in launches:
        words = [*launch.program, *launch.container, *(word for line in launch.before for word in line)]
        variables |= {(name, value) for name, value in (launch.unseen | launch.env).items() if value}
        variables |= {(assigned[1], assigned[3]) for assigned in map(ASSIGNMENT.match, words) if assigned}
        arguments |= {(flag, value) for flag, *values in launch.options for value in values}
    keys = {key for launch in launches for key in launch.keys}
    found = keys | {value for name, value in variables | arguments if _is_key(name, value)}
    while found:
        keys |= found
        text = "\n".join(found)
        parts = {value for name, value in variables if is_named_in(name, text) or (len(value) > 3 and value in text)}
        found = {part for part in parts - keys if part and not _PATH.match(part)}  # as in $(cat $FOLDER/key)
    return frozenset(keys)


def _is_key(name: str, value: str) -> bool:
    is_switch = value.lower() in (*_OFF, "1", "true", "on", "yes")
    return not is_switch and bool(_SECRET.search(name) or masked(value) != value)


def _line(words: tuple[str, ...]) -> str:
    return " ".join(map(shell_quoted, words))
