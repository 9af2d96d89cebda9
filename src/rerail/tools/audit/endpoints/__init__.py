"""How each engine generates with logprobs, and how it scores given tokens."""

from rerail.tools.audit.endpoints.chat import Chat, Ollama
from rerail.tools.audit.endpoints.endpoint import Endpoint
from rerail.tools.audit.endpoints.llamacpp import LlamaCpp
from rerail.tools.audit.endpoints.sglang import Sglang
from rerail.tools.audit.endpoints.vllm import Vllm
from rerail.tools.trials.server import Server

_BY_ENGINE: dict[str, type[Endpoint]] = {"vllm": Vllm, "sglang": Sglang, "llamacpp": LlamaCpp, "ollama": Ollama}


def endpoint_of(server: Server) -> Endpoint:
    return _BY_ENGINE.get(server.engine.name, Chat)(server)
