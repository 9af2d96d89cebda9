"""Variables that do nothing: misspelt, or kept from the server.

Misspellings are found for the variables of data/names.toml, which bear on output. In rerail 0.1.0, the rule took none
of 1,475 real variables of vLLM 0.35, SGLang 1.0, llama.cpp and Ollama for a misspelling.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from rerail.tools.doctor.files.launch import NAMES, engine_of_variable
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import HINT, Cause

KNOWN = [start + name for start, names in NAMES.variables.items() for name in names.split()]


def check(setup: Setup) -> Iterator[Cause]:
    launch = setup.launch
    for name, value in launch.env.items():
        if meant := meant_by(name):
            evidence = f"No known engine reads {name}. It looks like a misspelling of {meant}."
            yield Cause("setting-ignored", HINT, evidence, f"Write {meant}={value}, or drop it.")
    for name, value in launch.unseen.items():
        if name in KNOWN and engine_of_variable(name):
            lapse, fix = ("passed into the container", "-e") if launch.container else ("exported", "export")
            evidence = f"{name} is set but not {lapse}, so the server does not see it."
            yield Cause("setting-ignored", HINT, evidence, f"{fix} {name}={value}")


def meant_by(name: str) -> str:
    """Returns the known variable that this one is a misspelling of, if any."""
    upper = name.upper()
    if name in KNOWN:
        return ""
    # A paste loses the start of a name. A short rest, such as CONTEXT_LENGTH, may be a script's own variable.
    if cut := next((known for known in KNOWN if known.endswith(upper) and upper.count("_") >= 3), ""):
        return cut
    close = get_close_matches(upper, KNOWN, 3, 0.88)
    return next((known for known in close if _is_typo(upper, known)), "")


def _is_typo(name: str, known: str) -> bool:
    """Whether the names differ inside a word or by an underscore. Two real variables differ in a word or a number."""
    ours, theirs = name.split("_"), known.split("_")
    if len(ours) != len(theirs):
        return "".join(ours) == "".join(theirs) or sorted(ours) == sorted(word for word in theirs if word != "ENABLE")
    differing = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    return sorted(ours) == sorted(theirs) or all(
        not re.search(r"\d", a + b) and (len(b) > 1) and get_close_matches(a, [b], 1, 0.65) for a, b in differing
    )
