"""A made-up coding session of any length. One seed gives one session, so a shorter one is a prefix of a longer."""

from collections.abc import Iterator
from random import Random

from rerail.guard.wire.events import Json
from rerail.tools.logs.values import estimated_tokens

_THINGS = "order invoice parcel ticket sensor account booking lesson recipe harbour garden library".split()  # noqa: SIM905
_FIELDS = "price weight age score distance volume balance rating height duration margin count".split()  # noqa: SIM905
_CODE = (
    'def total_{f}({t}s):\n    """Adds up the {f} of every {t}."""\n    return sum({t}.{f} for {t} in {t}s)',
    "def large_{t}s({t}s, limit={n}):\n    return [{t} for {t} in {t}s if {t}.{f} > limit]",
    "class {T}:\n    def __init__(self, name, {f}={n}):\n        self.name = name\n        self.{f} = {f}",
    "def check_{t}({t}):\n    if {t}.{f} < 0:\n        raise ValueError('the {f} is negative')\n    return {t}",
    "def by_{f}({t}s):\n    ranked = sorted({t}s, key=lambda {t}: {t}.{f})\n    return ranked[:{n}]",
    "def load_{t}s(path):\n    with open(path) as file:\n        return [row['{f}'] for row in json.load(file)]",
    "def test_{t}_{f}():\n    {t} = {T}('sample', {f}={n})\n    assert {t}.{f} == {n}",
)
_ASKS = (
    "Here is {t}s.py. What does it do?",
    "I changed how we treat the {f}. Review it, please.",
    "This part came back from the search for '{t}'.",
    "The build failed after this edit. Does anything look wrong?",
)
_ANSWERS = (
    "It deals with the {f} of each {t}. I would add a test for an empty list.",
    "The logic is sound, though the number {n} deserves a name.",
    "That is where a {t} gets its {f}. Nothing else calls it, so it is safe to change.",
    "A missing {f} would raise here. Checking for None first should mend the build.",
    "This reads well. Next I will look at how {t}s are saved.",
)


def agent_conversation(tokens: int, seed: int | str) -> list[Json]:
    """About this many tokens of messages, ending in the assistant's. The caller adds the question."""
    messages: list[Json] = []
    for message in _session(Random(seed)):
        messages.append(message)
        tokens -= estimated_tokens(message["content"]) * 3 // 2  # code is denser in tokens than prose
        if tokens <= 0 and message["role"] == "assistant":
            break
    return messages


def _session(random: Random) -> Iterator[Json]:
    project = random.randrange(10**6)  # first, so that two sessions share no cached prefix
    yield {"role": "system", "content": f"Project {project}. You are a careful assistant for its Python code."}
    while True:
        thing = random.choice(_THINGS)
        words = {"t": thing, "T": thing.title(), "f": random.choice(_FIELDS), "n": random.randrange(2, 500)}
        code = "\n\n\n".join(random.sample(_CODE, 2))
        yield {"role": "user", "content": f"{random.choice(_ASKS)}\n```python\n{code}\n```".format(**words)}
        yield {"role": "assistant", "content": random.choice(_ANSWERS).format(**words)}
