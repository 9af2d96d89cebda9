"""Rewrites what people give as a launch into plain shell: issues, other shells, Compose, Kubernetes and presets."""

import configparser
import re
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import Struct, ValidationError, convert

from rerail.tools.doctor.files.launch import NAMES
from rerail.tools.doctor.files.shell import shell_quoted
from rerail.tools.doctor.files.text import FENCED

_PROGRAM = "|".join(signs.program for signs in NAMES.engines.values())
_VARIABLE_LINE = r"^[ \t*`-]*((?:export )?[A-Z][A-Z\d_]+=[^\s`]+)[ \t`]*$"
_SHELL_IN_PROSE = re.compile(rf"{_VARIABLE_LINE}|`([^`\n]*(?:{_PROGRAM}) [^`\n]+)`", re.M)
_PRESET = re.compile(r"^\[\*\]|^\[.+\]\s*\n(?:.*\n){0,20}?(?:m|model|hf) *= *\S", re.M)


class _Variable(Struct):
    name: str
    value: str = ""


class _Container(Struct):
    """A service of a Compose file, or a container of a Kubernetes manifest."""

    image: str
    environment: str | list[str] | dict[str, str] = []
    env: str | list[str | _Variable] | dict[str, str] = []
    entrypoint: str | list[str] = ""
    command: str | list[str] = ""
    args: str | list[str] = ""


def as_shell(text: str) -> tuple[str, list[str]]:
    """Returns the script, and a clause for each part that could not be rewritten."""
    scripts, unread = [], []
    for block in filter(str.strip, _blocks(text)):
        try:
            if re.search(r"^[ \t-]*image:", block, re.M):
                block = _from_yaml(block) or block
            elif _PRESET.search(block):
                block = _from_preset(block)
        except (yaml.YAMLError, ValidationError, RecursionError, configparser.Error) as error:
            unread.append(f"a part that looks like YAML or a preset but cannot be parsed ({type(error).__name__})")
        scripts.append(block)
    script = "\n:\n".join(scripts)  # a command that does nothing, so that no block continues another
    for pattern, replacement in NAMES.other_shells:
        script = re.sub(pattern, replacement, script, flags=re.M)
    lost = dict.fromkeys(name for name in re.findall(r"\b([A-Z]+_[A-Z\d_]+)=", text) if name not in script)
    return script, [*unread, *(f"{name}, which only the prose mentions" for name in lost)]


def _blocks(text: str) -> Iterator[str]:
    """Yields the code of a pasted issue, with the variables and commands in its prose, or else the whole text."""
    parts = FENCED.split(text)
    has_inline_command = any(found[2] for found in _SHELL_IN_PROSE.finditer(text))
    is_issue = len(parts) > 1 or (has_inline_command and not re.search(rf"^[^`\n]*(?:{_PROGRAM})", text, re.M))
    for at, part in enumerate(parts):
        if at % 2 or not is_issue:
            yield part
        else:
            yield "\n".join(found[1] or found[2] for found in _SHELL_IN_PROSE.finditer(part))


def _from_yaml(text: str) -> str:
    """Rewrites each container of a Compose file or a Kubernetes manifest as `docker run`."""
    lines = []
    for container in _containers(list(yaml.load_all(text, yaml.BaseLoader))):
        env = container.environment or container.env
        items = [_Variable(*pair) for pair in env.items()] if isinstance(env, dict) else env
        settings = [shell_quoted(item if isinstance(item, str) else f"{item.name}={item.value}") for item in items]
        command = map(_one_line, (container.entrypoint, container.command, container.args))
        lines.append(" ".join(["docker run", *(f"-e {setting}" for setting in settings), container.image, *command]))
    return "\n".join(lines)


def _one_line(command: str | list[str]) -> str:
    if isinstance(command, list):
        return " ".join(map(shell_quoted, command))
    return " ".join(word for word in command.split() if word != "\\")


def _containers(node: Any) -> Iterator[_Container]:
    if isinstance(node, dict) and isinstance(node.get("image"), str):
        yield convert(node, _Container)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _containers(child)


def _from_preset(text: str) -> str:
    """Rewrites each model of llama-server's --models-preset as a command. The section `*` holds for all."""
    preset = configparser.ConfigParser(default_section="*", interpolation=None, inline_comment_prefixes=(";", "#"))
    preset.read_string(text[text.index("[") :])
    lines = []
    for section in preset.sections() or ["*"]:
        words = ["llama-server"]
        for key, value in preset[section].items():
            dashes = "-" if len(key) <= 3 else "--"
            words += [dashes + key] if value == "true" else [dashes + key, value]
        lines.append(" ".join(map(shell_quoted, words)))
    return "\n".join(lines)
