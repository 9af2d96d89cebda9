"""The chat template: what it writes, and whether its end of turn stops generation."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jinja2 import TemplateError

from rerail.tools.doctor.files.model import Model
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import HINT, LIKELY, SHOWN, Cause

_ASKED, _ANSWERED = {"role": "user", "content": "Asked."}, {"role": "assistant", "content": "Answered."}
_MARKER = re.compile(r"<[|｜][^<>\s]{1,40}>|<\w{1,20}\|>|<\w+_of_\w+>|</s>|<[be]os>|\[e~\[|<seed:eos>")
_MARKERS = re.compile(rf"\s*(?:{_MARKER.pattern})+")
_USUAL_FIX = "Use the publisher's current chat template."


def check(setup: Setup) -> Iterator[Cause]:
    model, flags = setup.model, setup.launch.flags
    given = flags.get("chat_template_file") or flags.get("chat_template") or ""
    if own := _template_in(given):
        model = replace(model, templates={given: own})
    elif given:
        evidence = f"The launch replaces the model's chat template by {given}."
        yield Cause("chat-template", HINT, evidence, "Drop the flag, unless the publisher asks for it.")
    if model.go_template:
        sample = re.sub(r"\{\{-? *\.Response *-?\}\}", _ANSWERED["content"], model.go_template)
        yield from _check_tokens(setup, model, [sample])
    elif model.template:
        try:
            yield from _check_rendering(setup, model)
        except TemplateError as error:
            yield Cause("chat-template", LIKELY, f"The chat template fails on one question: {error}", _USUAL_FIX)


def _template_in(given: str) -> str:
    try:
        return given if "{" in given else Path(given).read_text("utf-8-sig") if Path(given).is_file() else ""
    except (OSError, ValueError):
        return ""


def _check_rendering(setup: Setup, model: Model) -> Iterator[Cause]:
    prompt, closed = model.render([_ASKED]), model.render([_ASKED], opening_a_reply=False)
    samples = [model.render([_ASKED, _ANSWERED, *more], opening_a_reply=False) for more in ([], [_ASKED])]
    yield from _check_tokens(setup, model, samples)
    # Some formats, such as [INST], have no header for the reply, and so nothing to add.
    header = samples[0].removeprefix(prompt).partition(_ANSWERED["content"])[0]
    if _ASKED["content"] not in prompt or (prompt == closed and re.search("assistant|model", header, re.I)):
        evidence = f"The chat template does not ask for a reply. One question becomes {prompt[-120:]!r}."
        yield Cause("chat-template", LIKELY, evidence, _USUAL_FIX)
    for name, other in [*model.templates.items()][1:]:
        if replace(model, templates={name: other}).render([_ASKED]) != prompt:
            evidence = f"The chat templates in {next(iter(model.templates))} and in {name} differ."
            yield Cause("chat-template", HINT, evidence, "Keep only the publisher's current one.")
    bos = model.special.get("bos_token") or "\0"
    if prompt.startswith(bos * 2):
        yield Cause("bos", LIKELY, f"The chat template writes {bos} twice.", _USUAL_FIX)
    elif prompt.startswith(bos) and model.adds_bos and setup.engine not in ("", "vllm", "sglang", "llamacpp", "ollama"):
        evidence = f"Both the template and the tokenizer add {bos}, and this engine may keep both."
        yield Cause("bos", HINT, evidence, "Let only one of them add it.")
    elif model.adds_bos is False and not prompt.startswith(bos) and re.search("gemma|mistral", model.family):
        evidence = f"Neither the template nor the tokenizer adds {bos}, without which this family loops."
        yield Cause("bos", LIKELY, evidence, "Begin the template with {{ bos_token }}.")


def _check_tokens(setup: Setup, model: Model, samples: list[str]) -> Iterator[Cause]:
    if not model.tokens:
        return
    if foreign := [marker for marker in dict.fromkeys(_MARKER.findall(samples[-1])) if marker not in model.tokens]:
        evidence = f"The chat template writes {' and '.join(foreign[:2])}, which this vocabulary has no token for."
        is_all = len(foreign) == len({*_MARKER.findall(samples[-1])} - {*model.special.values()})
        yield Cause("chat-template", LIKELY if is_all else HINT, evidence, _USUAL_FIX)
    yield from _missing_stops(setup, model, [sample.partition(_ANSWERED["content"])[2] for sample in samples])


def _missing_stops(setup: Setup, model: Model, afters: list[str]) -> Iterator[Cause]:
    """Checks that the token which ends a turn is a stop. `afters` is what the template writes after a reply."""
    closing = next((_MARKER.findall(run[0]) for run in map(_MARKERS.match, afters) if run), [""])
    end = next((marker for marker in closing if marker in model.stops), closing[0])
    # A GLM turn ends where the next role begins, which after a tool call is this one.
    ends = [end, "<|observation|>"] if end == "<|user|>" and "<|observation|>" in model.template else [end]
    missing = [end for end in ends if end in model.tokens and end not in model.stops]
    is_implied = model.implied_stops.issuperset(missing)
    if not missing or (is_implied and model.metadata):
        return
    token, strength = missing[0], SHOWN
    evidence = f"The template ends a turn with {token} (id {model.tokens[token]}), which is not declared as a stop."
    if is_implied:
        evidence += " The tokenizer names it, which is enough for vLLM and SGLang."
        strength = HINT if setup.engine in ("vllm", "sglang") else LIKELY
    if setup.engine == "ollama":
        fix = f'Add to the Modelfile: PARAMETER stop "{token}"'
    elif model.metadata:
        fix = f"--override-kv tokenizer.ggml.eos_token_id=int:{model.tokens[token]}"
    else:
        ids = sorted(model.tokens[stop] for stop in {*ends, *model.stops} if stop in model.tokens)
        fix = f'Set "eos_token_id": {ids} in generation_config.json.'
    yield Cause("stop-set", strength, evidence, fix)
