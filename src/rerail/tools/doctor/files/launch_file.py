"""Finds the server's command and environment in a script or in something pasted.

Prompts, code fences and the prose around them are passed over, and a pasted command may have lost its backslashes.
Variables, defaults, arrays and simple `if` tests are worked out. `$(…)` and variables that the file does not set are
kept as they are. A variable that is set in a `case`, or under a test that cannot be decided, is unknown.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from rerail.tools.doctor.files.launch import MARK, NAMES, Launch, Option, engine_of_variable, keys_in
from rerail.tools.doctor.files.paste import as_shell
from rerail.tools.doctor.files.shell import ASSIGNMENT, UNEXPANDED, commands, is_named_in, undecided, undecided_in
from rerail.tools.doctor.files.text import read_text
from rerail.tools.errors import ToolError

# A line such as `killall llama-server` names a server too, so only these may stand before one.
_RUNNERS = re.compile(r"python[\d.]*|uvx?|numactl|taskset|nice|stdbuf|timeout|srun|torchrun|conda|rerail")
_WRAPPERS = ("env", "exec", "nohup", "setsid", "time")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)")
_DOCKER_SWITCH = re.compile(r"-[ditP]+|--(?:rm|privileged|init|detach|interactive|tty|read-only|replace)|-.*=.*", re.S)
_SWITCH = re.compile(r"--(?:enable|disable|no|trust|enforce|skip|async|calculate|language)[-_].*")
_TAKES_A_LIST = re.compile(r"--(?:served.model.name|lora.modules|api.key|.*capture.sizes)")
_NAMES_A_FILE = re.compile(r"(?<!\S)(--config|--env-file|--models-preset|env_file|envFrom|EnvironmentFile)[ =:]")
_MOST_JOINED = 400  # words


def read_launch(path: Path) -> Launch:
    text = read_text(path, megabytes=1)
    launch = parse_launch(text)
    if not (launch.program or launch.container or launch.env or launch.options):
        unread = "".join(f" It has {part}." for part in launch.unread)
        raise ToolError(f"{path} has no command that starts a server.{unread} Paste that command and its variables.")
    return launch


def parse_launch(text: str) -> Launch:
    """Takes the first command of a known engine, or else the first that looks like a server, or else the variables."""
    script, unread = as_shell(text)
    is_script = script.lstrip().startswith("#!")
    *found, variables_alone = _launches(script, is_script=is_script)
    found = [replace(one, engine=one.engine or _engine_of_flags(one)) for one in found]
    known = [launch for launch in found if launch.engine]
    servers = [launch for launch in known if launch.flags.keys() - {"version", "help"}]
    likely = (launch for launch in found if "port" in launch.flags or _is_unknown_server(launch))
    launch = next(chain(servers, known, likely), variables_alone)
    if not is_script and len(servers) < 2:  # people also list a command's variables below it
        later = {name: value for name, value in variables_alone.env.items() if not is_named_in(name, script)}
        launch = replace(launch, env={n: v for n, v in later.items() if n not in launch.unseen} | launch.env)
    if len(servers) > 1:
        unread.append(f"{len(servers)} commands that start a server, of which only the first was read")
    if launch.engine and launch.program:
        unread += [f"{one.options[0][0]}, which no backslash joins to the command" for one in found if _is_flags(one)]
    unread += [f"the file that {name} names, which was not opened" for name in _NAMES_A_FILE.findall(text)]
    by_variable = filter(None, map(engine_of_variable, launch.env))
    mark = re.search(rf"{MARK}([0-9a-f]+-[0-9a-f]+)", text)
    return replace(
        launch,
        engine=launch.engine or next(by_variable, ""),
        mark=mark[1] if mark else "",
        keys=keys_in([*found, variables_alone]),
        unread=tuple(dict.fromkeys([*launch.unread, *unread, *_unknown_values(launch)])),
    )


def _unknown_values(launch: Launch) -> Iterator[str]:
    if launch.is_conditional:
        yield "a branch that decides whether this command runs"
    yield from (f"${name}, which depends on a branch" for name in undecided_in(launch.script))
    for name in ("model", "dtype", "kv_cache_dtype", "cache_type_k", "quantization", "speculative_config"):
        if (value := launch.flags.get(name, "")).startswith(UNEXPANDED) and value.endswith(UNEXPANDED):
            yield f"the value of {name}, which only a shell can tell"


def _is_flags(launch: Launch) -> bool:
    return bool(launch.options) and not (launch.program or launch.container)


def _engine_of_flags(launch: Launch) -> str:
    """Names the engine whose flags these are, if they came without their program."""
    flags = [option[0] for option in launch.options] if _is_flags(launch) else []
    fitting = (name for name, signs in NAMES.engines.items() if any(re.fullmatch(signs.flags, f) for f in flags))
    return next(fitting, "")


def _is_unknown_server(launch: Launch) -> bool:
    names_a_model = any(option[0].startswith("--model") for option in launch.options)
    return names_a_model or (launch.program[-1:] == ("serve",) and _is_runner(launch.program[0]))


def _is_runner(word: str) -> bool:
    return bool(_RUNNERS.fullmatch(word.rpartition("/")[2]))


def _launches(text: str, *, is_script: bool) -> list[Launch]:
    """Lists each command with the environment that it would get, and last the variables alone."""
    launches: list[Launch] = []
    variables: dict[str, str] = {}
    exported: dict[str, None] = {}
    before: list[tuple[str, ...]] = []
    last: tuple[list[str], dict[str, str]] | None = None  # the latest command, and the variables in front of it
    was_item = False
    # Outside a script, a list of variables above a command means its environment.
    exports_all = not is_script or bool(re.search(r"^\s*set -(?:[a-z]*a|o allexport)", text, re.M))
    for command in commands(text, variables):
        is_item = command[0] == "-" and len(command) > 1  # of a list in YAML or Markdown
        words, own = command[1:] if is_item else list(command), {}
        is_rest = _FLAG.match(words[0]) or (is_item and was_item and len(words) == 1 and "=" not in words[0])
        if is_rest and last and not is_script and len(last[0]) < _MOST_JOINED:  # a paste has lost its backslashes
            words, own = last[0] + words, last[1]
            launches.pop()
        last, was_item, is_export = None, is_item, words[0] == "export"
        if words[0] in ("export", "local", "readonly"):
            words = words[1:]
        while words and (ASSIGNMENT.match(words[0]) or words[0] in _WRAPPERS):
            if assignment := ASSIGNMENT.match(words.pop(0)):
                name, appends, value = assignment.groups()
                own[name] = (variables.get(name, "") if appends else "") + value
        if is_export or not words:
            variables |= {name: undecided(name) for name in own} if command.is_conditional else own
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
            launch = replace(launch, before=(*needed, *before, *launch.before), unseen=unseen)
            launches.append(replace(launch, is_conditional=launch.is_conditional or command.is_conditional))
            last = (words, own) if launch.options or launch.engine or is_item else None
    return [*launches, Launch(env={name: value for name, value in variables.items() if name.isupper()})]


def _launch(words: list[str], env: dict[str, str]) -> Launch:
    """Reads one command. It looks inside `docker run` and `sh -c`, and names the engine if it knows it."""
    if found := re.match(r"(?:sudo (?:-E )?)?(?:docker|podman|nerdctl) (?:container )?run ", " ".join(words)):
        return _in_container(words[: found[0].count(" ")], words[found[0].count(" ") :], env)
    if len(words) == 3 and re.fullmatch(r"-\w*c", words[1]) and words[0].endswith("sh"):
        inner = parse_launch(words[2])
        return replace(inner, env=env | inner.env)
    line = " ".join(word.replace(" ", "_") for word in words)
    first = next((at for at, word in enumerate(words) if not re.match(r"sudo$|-|\w+=", word)), 0)
    for engine, signs in NAMES.engines.items():
        found = re.search(rf"(?<![\w.-])(?:{signs.program})(?!\S)", line)
        if found and (line[: found.start()].count(" ") <= first or _is_runner(words[first])):
            return _with_model_first(Launch(engine, *_split(words, line[: found.end()].count(" ") + 1), dict(env)))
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
    engine = launch.engine or next((name for name, signs in NAMES.engines.items() if signs.image in image), "")
    return _with_model_first(replace(launch, engine=engine, container=(*runner, image), shell=tuple(shell)))


def _split(words: list[str], program_length: int) -> tuple[tuple[str, ...], tuple[Option, ...]]:
    """Splits a command into its program and its flags, each flag with its values."""
    groups = [words[:program_length]]
    for word in words[program_length:]:
        if flag := _FLAG.match(word):
            groups.append(word.split("=", 1) if flag[0] != word else [word])
        else:
            groups[-1].append(word)
    return tuple(groups[0]), tuple(map(tuple, groups[1:]))


def _with_model_first(launch: Launch) -> Launch:
    """Moves a model that `vllm serve` was given after a flag to its usual place."""
    if launch.engine != "vllm" or "model" in launch.flags:
        return launch
    for at, (flag, *values) in enumerate(launch.options):
        taken = 0 if _SWITCH.fullmatch(flag) else 1
        if len(values) == taken + 1 and not _TAKES_A_LIST.fullmatch(flag):
            options = (*launch.options[:at], (flag, *values[:taken]), *launch.options[at + 1 :])
            return replace(launch, program=(*launch.program, values[-1]), options=options)
    return launch
