"""Writes docs/reference.md from the definitions of the commands. Run it after a change to an option or its help.

python docs/make_reference.py
"""

import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import typer

from rerail.cli import app
from rerail.guard.options import Options

PAGE = Path(__file__).with_name("reference.md")
OPENING = """\
<!-- Do not edit. `python docs/make_reference.py` writes this page from the code. -->

# Reference

This page lists each command with its options, as `rerail COMMAND --help` does. A flag wins over its variable.
`rerail --version` prints the version, and `rerail --install-completion` sets up completion in your shell.

A command exits with 0 if it found nothing, with 1 if it found something, and with 2 if it could not do its job or
could not tell."""
KEYWORDS = """\
## Keywords of the wrapper and the middleware

[`rerail.wrap` and `rerail.Middleware`](embedding.md) take these options of `rerail serve` as keywords."""
MODELS = ["`models`", "[Settings by model](configuration.md)"]  # the one option that has no flag
PLACEHOLDERS = {int: "N", float: "NUMBER", Path: "PATH"}


def reference():
    commands = dict(commands_under(typer.main.get_command(app), "rerail"))
    contents = [[link(name), summary(command)] for name, command in commands.items()]
    flags = {option.name: f"`{option.opts[0]}`" for option in commands["rerail serve"].params}
    keywords = [MODELS if name == "models" else [f"`{name}`", flags[name]] for name in Options.__struct_fields__]
    parts = [OPENING, table(["Command", "What it does"], contents)]
    parts += [section(name, command) for name, command in commands.items()]
    parts += [KEYWORDS, table(["Keyword", "Option"], keywords)]
    return "\n\n".join(parts) + "\n"


def commands_under(group, prefix):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_under(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def link(name):
    return f"[`{name}`](#{name.replace(' ', '-')})"


def paragraphs(command):
    return [" ".join(paragraph.split()) for paragraph in command.help.split("\n\n")]


def summary(command):
    return escaped(paragraphs(command)[0])


def section(name, command):
    types = get_type_hints(inspect.unwrap(command.callback))
    arguments = [usage(parameter) for parameter in command.params if is_argument(parameter)]
    synopsis = " ".join([name, *arguments, "[OPTIONS]"])
    rows = [row(parameter, types[parameter.name]) for parameter in command.params]
    options = table(["Argument or option", "Meaning", "Default", "Variable"], rows)
    return "\n\n".join([f"## {name}", f"```text\n{synopsis}\n```", *map(escaped, paragraphs(command)), options])


def is_argument(parameter):
    return parameter.param_type_name == "argument"


def argument_name(argument):
    return (argument.metavar or argument.name.upper()).strip("[].")


def usage(argument):
    name = argument_name(argument) + ("..." if argument.nargs == -1 else "")
    return name if argument.required else f"[{name}]"


def row(parameter, annotation):
    variable = f"`{parameter.envvar}`" if parameter.envvar else ""
    meaning = " ".join([*(parameter.help or "").split(), *bounds(parameter)])
    return [f"`{spelling(parameter, annotation)}`", escaped(meaning), escaped(default(parameter)), variable]


def spelling(parameter, annotation):
    if is_argument(parameter):
        return argument_name(parameter)
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or placeholder(annotation)}"


def placeholder(annotation):
    """Names the value of an option by its type, which may be optional or a list."""
    if get_origin(annotation) is Literal:
        return "|".join(get_args(annotation))
    if inner := get_args(annotation):
        return placeholder(inner[0])
    return PLACEHOLDERS.get(annotation, "TEXT")


def bounds(parameter):
    if parameter.min is None:
        return []
    if parameter.max is None:
        return [f"It must be at least {parameter.min:,}."] if parameter.min > 1 else []
    return [f"The range is {parameter.min:,} to {parameter.max:,}."]


def default(parameter):
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if isinstance(parameter.default, bool):
        return "on" if parameter.default else "off"
    return "" if parameter.default is None else str(parameter.default)


def escaped(text):
    """Keeps Markdown from reading a help text as HTML or as emphasis."""
    return text.replace("<", "&lt;").replace("*", r"\*")


def table(heads, rows):
    """Leaves out a column that is empty in every row."""
    used = [at for at in range(len(heads)) if any(cells[at] for cells in rows)]
    lines = [[cells[at].replace("|", r"\|") for at in used] for cells in (heads, ["---"] * len(heads), *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
