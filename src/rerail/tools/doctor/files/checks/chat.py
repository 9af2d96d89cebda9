"""The chat template: whether there is one, and what it writes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jinja2 import TemplateError

from rerail.tools.doctor.files.checks.stops import MARKER, unarmed_stops
from rerail.tools.doctor.files.model import Model
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import Cause, Strength

_ASKED, _ANSWERED = {"role": "user", "content": "Asked."}, {"role": "assistant", "content": "Answered."}
_TUNED = re.compile(r"instruct|chat|think|(?<![a-z])it(?![a-z])", re.I)
_BASE = re.compile(r"(?<![a-z])(?:base|pt)(?![a-z])|gemma-?\d\S*-[ea]?\d+b(?!\S*(?:[:/]|gguf))", re.I)
_OWN = "Use the publisher's current chat template."


def check(setup: Setup) -> Iterator[Cause]:
    model, flags = setup.model, setup.launch.flags
    given = flags.get("chat_template_file") or flags.get("chat_template") or ""
    if own := _template_in(given):
        model = replace(model, templates={given: own})
    elif given:
        evidence = f"The launch replaces the model's chat template by {given}."
        yield Cause("chat-template", Strength.HINT, evidence, "Drop the flag, unless the publisher asks for it.")
    yield from _kind(setup, model, is_given=bool(given))
    if model.go_template:
        sample = re.sub(r"\{\{-? *\.Response *-?\}\}", _ANSWERED["content"], model.go_template)
        yield from _tokens(setup, model, [sample])
    elif model.template:
        try:
            yield from _rendered(setup, model)
        except TemplateError as error:
            yield Cause("chat-template", Strength.LIKELY, f"The chat template fails on one question: {error}", _OWN)


def _template_in(given: str) -> str:
    try:
        return given if "{" in given else Path(given).read_text("utf-8-sig") if Path(given).is_file() else ""
    except (OSError, ValueError):
        return ""


def _kind(setup: Setup, model: Model, *, is_given: bool) -> Iterator[Cause]:
    is_tuned = bool(_TUNED.search(setup.names))
    lacks_template = model.path and (model.special or model.tokens) and not (model.template or is_given)
    is_named_base = not is_tuned and not (model.template and "gemma" in model.family) and _BASE.search(setup.names)
    if is_named_base or (lacks_template and not is_tuned):
        sign = "It has no chat template, so" if lacks_template else "By its name,"
        evidence = f"{sign} {setup.names.split()[0]} may be a base model, which continues text and ends no turn."
        fix = "Serve the instruct checkpoint, or prompt by example with stop strings."
        yield Cause("base-model", Strength.HINT, evidence, fix)
    if re.fullmatch(r"\s*\{\{ *\.Prompt *\}\}\s*", model.go_template):
        evidence = "Ollama's template is only {{ .Prompt }}, so messages reach the model without their roles."
        yield Cause("chat-template", Strength.LIKELY, evidence, "Add the publisher's TEMPLATE to the Modelfile.")
    elif lacks_template and not is_named_base:
        strength = Strength.LIKELY if is_tuned else Strength.HINT
        yield Cause("chat-template", strength, "The model's files have no chat template.", _OWN)


def _rendered(setup: Setup, model: Model) -> Iterator[Cause]:
    prompt, closed = model.render([_ASKED]), model.render([_ASKED], opening_a_reply=False)
    samples = [model.render([_ASKED, _ANSWERED, *more], opening_a_reply=False) for more in ([], [_ASKED])]
    yield from _tokens(setup, model, samples)
    # Some formats, such as [INST], have no header for the reply, and so nothing to add.
    header = samples[0].removeprefix(prompt).partition(_ANSWERED["content"])[0]
    if _ASKED["content"] not in prompt or (prompt == closed and re.search("assistant|model", header, re.I)):
        evidence = f"The chat template does not ask for a reply. One question becomes {prompt[-120:]!r}."
        yield Cause("chat-template", Strength.LIKELY, evidence, _OWN)
    for name, other in [*model.templates.items()][1:]:
        if replace(model, templates={name: other}).render([_ASKED]) != prompt:
            evidence = f"The chat templates in {next(iter(model.templates))} and in {name} differ."
            yield Cause("chat-template", Strength.HINT, evidence, "Keep only the publisher's current one.")
    bos = model.special.get("bos_token") or "\0"
    if prompt.startswith(bos * 2):
        yield Cause("bos", Strength.LIKELY, f"The chat template writes {bos} twice.", _OWN)
    elif prompt.startswith(bos) and model.adds_bos and setup.engine not in ("", "vllm", "sglang", "llamacpp", "ollama"):
        evidence = f"Both the template and the tokenizer add {bos}, and this engine may keep both."
        yield Cause("bos", Strength.HINT, evidence, "Let only one of them add it.")
    elif model.adds_bos is False and not prompt.startswith(bos) and re.search("gemma|mistral", model.family):
        evidence = f"Neither the template nor the tokenizer adds {bos}, without which this family loops."
        yield Cause("bos", Strength.LIKELY, evidence, "Begin the template with {{ bos_token }}.")


def _tokens(setup: Setup, model: Model, samples: list[str]) -> Iterator[Cause]:
    if not model.tokens:
        return
    if foreign := [marker for marker in dict.fromkeys(MARKER.findall(samples[-1])) if marker not in model.tokens]:
        evidence = f"The chat template writes {' and '.join(foreign[:2])}, which this vocabulary has no token for."
        is_all = len(foreign) == len({*MARKER.findall(samples[-1])} - {*model.special.values()})
        yield Cause("chat-template", Strength.LIKELY if is_all else Strength.HINT, evidence, _OWN)
    yield from unarmed_stops(setup, model, [sample.partition(_ANSWERED["content"])[2] for sample in samples])
