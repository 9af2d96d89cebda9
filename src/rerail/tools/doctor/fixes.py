"""The remedy for each cause, in each engine's own flags."""

import json

from rerail.guard.wire.events import Json
from rerail.tools.doctor.data import table
from rerail.tools.doctor.restarts.suspects import switches

_FIXES = table("fixes", dict[str, dict[str, str]])
_LLAMACPP_FLAGS = {"temperature": "--temp", "repetition_penalty": "--repeat-penalty"}
_READ_BY_SGLANG = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")  # of generation_config.json


def usual_fix(subject: str, variant: str) -> str:
    """Returns the remedy for a cause, or for another subject of data/fixes.toml, on an engine or a variant of one."""
    spellings = dict(_FIXES.get(subject, {}))
    what = spellings.pop("what", "Restart with it switched off")
    how = spellings.get(variant.partition("-")[0]) if spellings else switches(subject, variant)
    return f"{what}: {how}" if how else f"{what}."


def add_stop(engine: str, token: str, id: int | None, stops: list[str]) -> str:
    spellings = _FIXES["add-stop"]
    on_the_server = spellings.get(engine, spellings["what"]).format(
        token=json.dumps(token), id="ID" if id is None else id
    )
    return f'{on_the_server} Until then, send "stop": {json.dumps(stops)}, or put rerail serve in front.'


def set_sampling(engine: str, fields: Json) -> str:
    flags = (f"{_LLAMACPP_FLAGS.get(name, '--' + name.replace('_', '-'))} {value}" for name, value in fields.items())
    in_config = json.dumps({name: value for name, value in fields.items() if name in _READ_BY_SGLANG})[1:-1]
    lines = ", ".join(f"PARAMETER {name} {value}" for name, value in fields.items() if name != "repetition_penalty")
    how = _FIXES["set-sampling"].get(engine, _FIXES["set-sampling"]["what"])
    on_the_server = how.format(
        json=json.dumps(fields), config=in_config, flags=" ".join(dict.fromkeys(flags)), lines=lines
    )
    return f"Send {json.dumps(fields)[1:-1]} (or the model card's values), or {on_the_server}."
