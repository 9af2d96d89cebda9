"""Whether the token with which the template ends a turn also ends generation."""

import re
from collections.abc import Iterator

from rerail.tools.doctor.files.model import Model
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import Cause, Strength

MARKER = re.compile(r"<[|｜][^<>\s]{1,40}>|<\w{1,20}\|>|<\w+_of_\w+>|</s>|<[be]os>|\[e~\[|<seed:eos>")
_RUN = re.compile(rf"\s*(?:{MARKER.pattern})+")


def unarmed_stops(setup: Setup, model: Model, afters: list[str]) -> Iterator[Cause]:
    """`afters` is what follows a reply: when it is the last, and when it is not."""
    closing = next((MARKER.findall(run[0]) for run in map(_RUN.match, afters) if run), [""])
    end = next((marker for marker in closing if marker in model.stops), closing[0])
    # A GLM turn ends where the next role begins, which after a tool call is this one.
    ends = [end, "<|observation|>"] if end == "<|user|>" and "<|observation|>" in model.template else [end]
    unarmed = [end for end in ends if end in model.tokens and end not in model.stops]
    is_implied = model.implied_stops.issuperset(unarmed)
    if not unarmed or (is_implied and model.metadata):
        return
    token, strength = unarmed[0], Strength.SHOWN
    evidence = f"The template ends a turn with {token} (id {model.tokens[token]}), which is no declared stop."
    if is_implied:
        evidence += " The tokenizer names it, which is enough for vLLM and SGLang."
        strength = Strength.HINT if setup.engine in ("vllm", "sglang") else Strength.LIKELY
    if setup.engine == "ollama":
        fix = f'Add to the Modelfile: PARAMETER stop "{token}"'
    elif model.metadata:
        fix = f"--override-kv tokenizer.ggml.eos_token_id=int:{model.tokens[token]}"
    else:
        ids = sorted(model.tokens[stop] for stop in {*ends, *model.stops} if stop in model.tokens)
        fix = f'Set "eos_token_id": {ids} in generation_config.json.'
    yield Cause("stop-set", strength, evidence, fix)
