"""Finds the server's command and environment in a script, a pasted session, a systemd unit or a Compose file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct, ValidationError, convert

from rerail.tools.doctor.files.launch import MARK, Launch, Option, keys_in
from rerail.tools.doctor.files.shell import ASSIGNMENT, UNEXPANDED, commands, is_named_in, shell_quoted
from rerail.tools.doctor.files.text import read_text, unfenced
from rerail.tools.errors import ToolError

# An engine's program, a word in its images' names, and the start of its variables.
_SIGNS = {
    "sglang": (r"sglang[ .](?:serve|launch_server)", "sglang", "SGLANG_"),
    "vllm": (r"vllm(?: serve|\.entrypoints[\w.]+)", "vllm", "VLLM_"),
    "llamacpp": (r"llama-server(?:\.exe)?", "llama.cpp", "LLAMA_ARG_"),
    "ollama": (r"ollama(?:\.exe)? serve", "ollama", "OLLAMA_"),
    "colibri": (r"coli (?:serve|web)|openai_server\.py", "colibri", "COLI_"),
}
# A line such as `killall llama-server` names a server too, so only these may stand before one.
_RUNNERS = re.compile(r"python[\d.]*|uvx?|numactl|taskset|nice|stdbuf|timeout|srun|torchrun|conda|rerail")
_WRAPPERS = ("env", "exec", "nohup", "setsid", "time")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)")
_DOCKER_SWITCH = re.compile(r"-[ditP]+|--(?:rm|privileged|init|detach|interactive|tty|read-only|replace)|-.*=.*", re.S)
_OTHER_SHELLS = (
    (re.compile(r"^[ \t]*(?:Environment=|ENV |[sS][eE][tT] (?=\"?\w+=)|\$env:)", re.M), "export "),
    (re.compile(r"\$env:"), "$"),
    (re.compile(r"^(export \w+) = ", re.M), r"\1="),
    (re.compile(r"^[ \t]*ExecStart=", re.M), ""),
    (re.compile(r"^[ \t]*WorkingDirectory=", re.M), "cd "),
)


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


def read_launch(path: Path) -> Launch:
    text = unfenced(read_text(path, megabytes=1))
    try:
        launch = parse_launch(_from_yaml(text) if re.search(r"^[ \t-]*image:", text, re.M) else text)
    except (yaml.YAMLError, ValidationError, RecursionError) as error:
        raise ToolError(f"Cannot read {path} ({' '.join(str(error).split())}). Give the command itself.") from None
    if not launch.program and not launch.container and not launch.env:
        raise ToolError(f"{path} has no command that starts a server. Paste that command and its variables into it.")
    return launch


def parse_launch(text: str) -> Launch:
    """Takes the first command of a known engine, or else the first that looks like a server, or else the variables."""
    for pattern, replacement in _OTHER_SHELLS:
        text = pattern.sub(replacement, text)
    *found, variables_alone = _launches(text)
    known = (launch for launch in found if launch.engine)
    likely = (launch for launch in found if "port" in launch.flags or _is_unknown_server(launch))
    launch = next(chain(known, likely), variables_alone)
    by_variable = (engine for engine, (*_, start) in _SIGNS.items() if any(n.startswith(start) for n in launch.env))
    mark = re.search(rf"{MARK}([0-9a-f]+-[0-9a-f]+)", text)
    keys = keys_in([*found, variables_alone])
    return replace(launch, engine=launch.engine or next(by_variable, ""), mark=mark[1] if mark else "", keys=keys)


def _is_unknown_server(launch: Launch) -> bool:
    names_a_model = any(option[0].startswith("--model") for option in launch.options)
    return names_a_model or (launch.program[-1:] == ("serve",) and _is_runner(launch.program[0]))


def _is_runner(word: str) -> bool:
    return bool(_RUNNERS.fullmatch(word.rpartition("/")[2]))


def _launches(text: str) -> Iterator[Launch]:
    """Yields each command with the environment that it would get, and last the variables alone."""
    variables: dict[str, str] = {}
    exported: dict[str, None] = {}
    before: list[tuple[str, ...]] = []
    # Without a shebang it is no script, and a list of variables above a command means its environment.
    exports_all = not text.lstrip().startswith("#!") or bool(re.search(r"^\s*set -(?:[a-z]*a|o allexport)", text, re.M))
    for words in commands(text, variables):
        own: dict[str, str] = {}
        is_export = words[0] == "export"
        if words[0] in ("export", "local", "readonly"):
            words = words[1:]
        while words and (ASSIGNMENT.match(words[0]) or words[0] in _WRAPPERS):
            if assignment := ASSIGNMENT.match(words.pop(0)):
                name, appends, value = assignment.groups()
                own[name] = (variables.get(name, "") if appends else "") + value
        if is_export or not words:
            variables |= own
            exported |= dict.fromkeys([*own, *words] if is_export else ())
        elif words[0] == "unset":
            for name in words[1:]:
                variables.pop(name, None)
        elif words[0] in ("cd", "source", ".") or words[1:2] == ["activate"]:
            before.append(tuple(words))
        else:
            listed = [name for name in variables if exports_all and not is_named_in(name, text)]
            env = {name: variables[name] for name in [*exported, *listed] if name in variables} | own
            launch = _launch(words, env)
            unseen = {name: value for name, value in (variables | own).items() if name not in launch.env}
            still_named = " ".join([*words, *variables.values(), *own.values()])  # as in $(dirname "$SCRIPT")
            needed = [
                ("export", f"{name}={value}")
                for name, value in variables.items()
                if is_named_in(name, still_named) and not is_named_in(name, value)
            ]
            yield replace(launch, before=(*needed, *before, *launch.before), unseen=unseen)
    yield Launch(env={name: value for name, value in variables.items() if name.isupper()})


def _launch(words: list[str], env: dict[str, str]) -> Launch:
    """Reads one command. It looks inside `docker run` and `sh -c`, and names the engine if it knows it."""
    if found := re.match(r"(?:sudo (?:-E )?)?(?:docker|podman|nerdctl) (?:container )?run ", " ".join(words)):
        return _in_container(words[: found[0].count(" ")], words[found[0].count(" ") :], env)
    if len(words) == 3 and re.fullmatch(r"-\w*c", words[1]) and words[0].endswith("sh"):
        inner = parse_launch(words[2])
        return replace(inner, env=env | inner.env)
    line = " ".join(word.replace(" ", "_") for word in words)
    first = next((at for at, word in enumerate(words) if not re.match(r"sudo$|-|\w+=", word)), 0)
    for engine, (program, *_) in _SIGNS.items():
        found = re.search(rf"(?<![\w.-])(?:{program})(?!\S)", line)
        if found and (line[: found.start()].count(" ") <= first or _is_runner(words[first])):
            return Launch(engine, *_split(words, line[: found.end()].count(" ") + 1), dict(env))
    return Launch("", *_split(words, 3 if words[1:2] == ["-m"] and "python" in words[0] else 0), dict(env))


def _in_container(runner: list[str], words: list[str], outside: dict[str, str]) -> Launch:
    """Splits the words after `docker run` into its own options, the variables, the image and the command."""
    env: dict[str, str] = {}
    while len(words) > 1 and words[0].startswith("-"):
        taken = 1 if _DOCKER_SWITCH.fullmatch(words[0]) else 2
        option, words = words[:taken], words[taken:]
        if passed := re.fullmatch(r"(?:-e ?|--env[ =])(\w+)(?:=(.*))?", " ".join(option), re.S):
            name, value = passed.groups()
            env[name] = value if value is not None else outside.get(name, f"{UNEXPANDED}${name}{UNEXPANDED}")
        else:
            runner += option
    image, *words = words
    shell = words[:-1] if len(words) in (2, 3) and re.fullmatch(r"-\w*c", words[-2]) else []
    launch = _launch(["sh", "-c", words[-1]] if shell else words, env)
    engine = launch.engine or next((engine for engine, (_, name, _) in _SIGNS.items() if name in image), "")
    return replace(launch, engine=engine, container=(*runner, image), shell=tuple(shell))


def _split(words: list[str], program_length: int) -> tuple[tuple[str, ...], tuple[Option, ...]]:
    """Splits a command into its program and its flags, each flag with its values."""
    groups = [words[:program_length]]
    for word in words[program_length:]:
        if flag := _FLAG.match(word):
            groups.append(word.split("=", 1) if flag[0] != word else [word])
        else:
            groups[-1].append(word)
    return tuple(groups[0]), tuple(map(tuple, groups[1:]))


def _from_yaml(text: str) -> str:
    """Rewrites each container of a Compose file or a Kubernetes manifest as `docker run`."""
    lines = []
    for container in _containers(list(yaml.load_all(text, yaml.BaseLoader))):
        env = container.environment or container.env
        items = [_Variable(*pair) for pair in env.items()] if isinstance(env, dict) else env
        settings = [shell_quoted(item if isinstance(item, str) else f"{item.name}={item.value}") for item in items]
        parts = (container.entrypoint, container.command, container.args)
        command = [" ".join(map(shell_quoted, part) if isinstance(part, list) else part.split()) for part in parts]
        lines.append(" ".join(["docker run", *(f"-e {setting}" for setting in settings), container.image, *command]))
    return "\n".join(lines)


def _containers(node: Any) -> Iterator[_Container]:
    if isinstance(node, dict) and isinstance(node.get("image"), str):
        yield convert(node, _Container)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _containers(child)
