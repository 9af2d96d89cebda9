"""The model as Ollama describes it at /api/show."""

import re

from rerail.guard.wire.framing import MISSHAPEN
from rerail.tools.doctor.files.gguf import described_by
from rerail.tools.doctor.files.model import Model, Tensor
from rerail.tools.trials.server import Server

_SECONDS = 30  # the vocabulary comes along


async def shown_by_ollama(server: Server) -> Model | None:
    shown = (await server.client.ask("/api/show", {"model": server.model, "verbose": True}, _SECONDS)).json
    try:
        model = described_by(shown["model_info"], server.model)
        model.tensors = {tensor["name"]: Tensor(tensor["type"]) for tensor in shown.get("tensors") or ()}
        parameters = re.findall(r'^(\w+) +"?(.*?)"?$', shown.get("parameters", ""), re.M)
        renders_in_code = re.search(r"^RENDERER ", shown.get("modelfile", ""), re.M) or model.family == "gptoss"
    except MISSHAPEN:
        return None
    model.sampling = {name: value for name, value in parameters if name != "stop"}
    model.stops |= {value for name, value in parameters if name == "stop"}
    model.templates = {}  # the GGUF's is not the one in force
    model.go_template = "" if renders_in_code else str(shown.get("template") or "{{ .Prompt }}")
    return model
