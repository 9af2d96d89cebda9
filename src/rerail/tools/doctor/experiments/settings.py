"""Are a request's temperature and penalties applied at all? At their strongest they must change the text."""

from rerail.guard.wire.events import Json
from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.findings import Arm, Cause, Strength
from rerail.tools.doctor.tasks import Task, echo, essay

_ROUNDS = 3
_LEAST_WORDS = 8


async def run(bench: Bench) -> None:
    if not bench.knows_answers:
        bench.skip("setting-ignored", "It takes a model that follows a request.")
        return
    strongest: dict[str, Json] = {
        "frequency_penalty": {"frequency_penalty": 2},
        "temperature": {"temperature": 2, "top_p": 1, "top_k": 1000},
    }
    applied = []
    for name, fields in strongest.items():
        if name in bench.dialect.refused:
            bench.skip("setting-ignored", f"The server refuses {name}.")
            continue
        for _ in range(_ROUNDS):
            task = _chant(bench.seed()) if "penalty" in name else essay(bench.seed(), 16)
            (plain,), (changed,) = await bench.ask(task, bench.sampling), await bench.ask(task, **fields)
            if plain.trial.text != changed.trial.text:
                applied += [name] * changed.judged
                break
            if len(plain.trial.text.split()) < _LEAST_WORDS or ("penalty" in name and "la la" not in plain.trial.text):
                break
        else:
            evidence = f"Replies are the same, letter for letter, with {name} at {fields[name]}."
            fix = f"Do not count on {name} here. Upgrade the engine, or set its own equivalent when it starts."
            bench.found(Cause("setting-ignored", Strength.HINT, evidence, fix, (Arm("unchanged", _ROUNDS, _ROUNDS),)))
    if applied:
        bench.rule_out("setting-ignored", f"The text changes with {' and with '.join(applied)}.")


def _chant(seed: int) -> Task:
    *shown, _ = echo(seed).messages
    return Task([*shown, {"role": "user", "content": "Repeat:" + " la" * 24}], ends=False, limit=20)
