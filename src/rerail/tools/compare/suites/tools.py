"""Requests that call for a tool. Markup leaks here, and long arguments loop."""

from random import Random

from rerail.guard.wire.events import Json


def _tool(name: str, description: str, *arguments: str) -> Json:
    properties = {argument: {"type": "string"} for argument in arguments}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = [
    _tool("read_file", "Gives the text of a file.", "path"),
    _tool("write_file", "Creates or replaces a file.", "path", "text"),
    _tool("search", "Finds lines that match a regular expression.", "pattern", "folder"),
    _tool("run", "Runs a shell command.", "command"),
]
_REQUESTS = (
    "What is in {folder}/{thing}.py?",
    "Read {folder}/{thing}.py and {folder}/test_{thing}.py.",
    "Where under {folder} is the class for a {thing} defined?",
    "Run the tests in {folder} that mention {thing}, and stop after {n} failures.",
    "Write {folder}/{thing}.py, with a class for a {thing} that has {n} methods.",
    "Write {folder}/{thing}.md, a guide in {n} sections to handling a {thing}.",
    "Write {folder}/{thing}.json, with {n} made-up records of a {thing}.",
)
_FOLDERS = ("src", "app", "lib/core", "services/api", "tools", "backend")
_THINGS = ("parcel", "ticket", "sensor", "booking", "lesson", "recipe", "payment", "shipment", "playlist", "contract")


def draw(random: Random) -> str:
    words = {"folder": random.choice(_FOLDERS), "thing": random.choice(_THINGS), "n": random.randint(3, 9)}
    return random.choice(_REQUESTS).format(**words)
