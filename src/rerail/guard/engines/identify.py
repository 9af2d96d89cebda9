"""Finds out which engine a server runs. Each shows it in its list of models, or by a path of its own."""

from rerail.guard.engines.colibri import Colibri
from rerail.guard.engines.engine import Engine
from rerail.guard.engines.llamacpp import LlamaCpp
from rerail.guard.engines.ollama import Ollama
from rerail.guard.engines.server import Server
from rerail.guard.engines.sglang import Sglang
from rerail.guard.engines.vllm import Vllm
from rerail.guard.protocol import Probing

ENGINES = {engine.name: engine for engine in (Vllm, Sglang, LlamaCpp, Ollama, Colibri, Engine)}


def is_down(status: int) -> bool:
    """Whether this status of `/v1/models` means that the server is unreachable, loading or broken."""
    return status == 0 or (status >= 500 and status != 501)  # 501 is for a server that has no such list


def identify(server: Server, chosen: str | None = None) -> Probing[Engine | None]:
    """Returns None if the server is down, busy or wants a key. `chosen` names the engine, whatever it seems to be."""
    answer = yield server.probe("/v1/models")
    if is_down(answer.status) or answer.status in (401, 403, 408, 429):
        return None
    listed = answer.json.get("data")
    models = [model for model in listed if isinstance(model, dict)] if isinstance(listed, list) else []
    name = chosen or next((owner for model in models if (owner := str(model.get("owned_by"))) in ENGINES), None)
    if name is None and answer.server == "llama.cpp":
        name = "llamacpp"
    if name is None and "version" in (yield server.probe("/api/version")).json:
        name = "ollama"
    roots = {str(model.get("id")): str(model.get("root") or model.get("id") or "") for model in models}
    parents = {str(model.get("id")): roots.get(str(model.get("parent"))) for model in models}  # of LoRA adapters
    engine = ENGINES[name or "generic"]({model: parents[model] or root for model, root in roots.items()})
    yield from engine.describe(server)
    return engine
