"""Which engine is this? Each gives itself away in its list of models, or in a path of its own."""

from typing import NamedTuple

from rerail.guard.engines.client import Client
from rerail.guard.engines.colibri import Colibri
from rerail.guard.engines.engine import Engine
from rerail.guard.engines.llamacpp import LlamaCpp
from rerail.guard.engines.ollama import Ollama
from rerail.guard.engines.sglang import Sglang
from rerail.guard.engines.vllm import Vllm

ENGINES = {engine.name: engine for engine in (Vllm(), Sglang(), LlamaCpp(), Ollama(), Colibri(), Engine())}


class Identity(NamedTuple):
    engine: Engine
    models: tuple[str, ...] = ()
    checkpoint: str = ""  # of the only model, if there is only one
    version: str = ""


async def identify(client: Client) -> Identity | None:
    """None if the server is down, still loading, or wants a key."""
    answer = await client.ask("/v1/models")
    if answer.status in (0, 401, 403, 429, 502, 503):
        return None
    listed = answer.json.get("data")
    models = [model for model in listed if isinstance(model, dict)] if isinstance(listed, list) else []
    name = next((owner for model in models if (owner := str(model.get("owned_by"))) in ENGINES), None)
    if name is None and answer.server == "llama.cpp":
        name = "llamacpp"
    if name is None and "version" in (await client.ask("/api/version")).json:
        name = "ollama"
    checkpoint = str(models[0].get("root") or models[0].get("id") or "") if len(models) == 1 else ""
    engine, version = ENGINES[name or "generic"], ""
    if engine.version_at:
        path, field = engine.version_at
        version = str((await client.ask(path)).json.get(field, ""))[:40]
    return Identity(engine, tuple(str(model.get("id")) for model in models), checkpoint, version)
