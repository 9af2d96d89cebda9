"""SGLang."""

import uuid
from dataclasses import replace

from rerail.guard.engines.engine import Engine, Outgoing, RunningUsage, prompt_ending, short_chat, with_prefill
from rerail.guard.engines.server import Server
from rerail.guard.healing.retries import Prefix
from rerail.guard.protocol import Probe, Probing
from rerail.guard.wire.events import Json
from rerail.guard.wire.messages import MESSAGES
from rerail.guard.wire.ollama import API_GENERATE, GENERATE_CODEC, OLLAMA_PATHS
from rerail.guard.wire.request import ClientRequest, Dialect, Thinking, thinking_switches

# The reasoning parsers that read `<think>` tags, by the start of their names.
_THINK_PARSERS = (
    *("deepseek", "qwen", "glm", "kimi_k2", "step", "nemotron", "granite", "gigachat", "minimax-append", "mimo"),
    *("dots", "ling3", "nanbeige", "interns1", "iquest", "poolside", "flint", "xing"),
)
# For a server that does not name its parser.
_FAMILIES_WITH_OTHER_TAGS = ("gpt-oss", "gemma", "mistral", "magistral", "kimi-k3", "kimi-vl", "minimax-m3", "ernie")


class Sglang(RunningUsage):
    name = "sglang"
    abilities = "continues answers and reasoning, bypasses its cache, takes penalties"
    version_at = ("/server_info", "version")
    reasoning_parser = ""

    def describe(self, server: Server) -> Probing[None]:
        yield from super().describe(server)
        info = (yield server.probe("/model_info")).json
        self.reasoning_parser = str(info.get("reasoning_parser") or "")
        if path := info.get("model_path"):  # its list of models has only the served names
            self.checkpoints = dict.fromkeys(self.checkpoints, str(path))
        if self.is_older_than(0, 5, 10):  # these take a repetition penalty, and never apply it
            self.penalties = Engine.penalties

    def interpret(self, request: ClientRequest) -> ClientRequest:
        """Unlike Ollama's, its `/api/generate` never applies the chat template."""
        if request.path != API_GENERATE:
            return request
        body = request.sent.body | {"raw": True}
        if system := body.pop("system", None):
            body["prompt"] = f"{system}\n\n{body['prompt']}"
        return GENERATE_CODEC.request(body)

    def can_stream(self, request: ClientRequest) -> bool:
        """Its streams in Ollama's API lack the usage and the text of their last event."""
        return super().can_stream(request) and request.path not in OLLAMA_PATHS

    def takes_salt(self, path: str) -> bool:
        return super().takes_salt(path) and not (path == MESSAGES and self.is_older_than(1, 0))

    def watched(self, outgoing: Outgoing) -> Outgoing:
        if not outgoing.openai:
            return outgoing
        options = outgoing.body.get("stream_options") or {}
        if not options.get("continuous_usage_stats"):
            outgoing = outgoing.plus(stream_options=options | {"continuous_usage_stats": True})
            outgoing = replace(outgoing, hidden="usage")
        # The scheduler aborts by prefix, so ids have one length.
        return outgoing if outgoing.body.get("rid") else outgoing.plus(rid=uuid.uuid4().hex)

    def abort_notice(self, server: Server, outgoing: Outgoing) -> Probe | None:
        """Some builds decode on after a disconnect, and forget the id with it."""
        rid = outgoing.body.get("rid")
        return server.probe("/abort_request", {"rid": rid}, seconds=0.5) if rid and isinstance(rid, str) else None

    def dialect(self, model: str) -> Dialect:
        return Dialect(keeps_blocks=True, namespace_separator=".", thinking=_thinking)

    def continued(self, server: Server, chat: Json, keep: Prefix) -> Probing[Json | None]:
        """The prefill is one string after the generation prompt, which may or may not open the reasoning."""
        if keep.reasoning and not self._uses_think_tags(chat.get("model")):
            return None
        ending = yield from prompt_ending(server, short_chat(chat), "/v1/tokenize", "/v1/detokenize")
        opened = self._usually_opens_reasoning(chat) if ending is None else ending.rstrip().endswith("<think>")
        prefill = keep.content
        if keep.reasoning or (ending and opened and not keep.content.lstrip().startswith("<think>")):
            closing = "" if keep.thinking else "</think>"
            prefill = ("" if opened else "<think>") + keep.reasoning + closing + keep.content
        return with_prefill(chat, prefill) | {"continue_final_message": True, "rid": None}

    def _uses_think_tags(self, model: object) -> bool:
        if parser := self.reasoning_parser:
            return parser == "minimax" or parser.startswith(_THINK_PARSERS)
        return not any(name in self.family(model) for name in _FAMILIES_WITH_OTHER_TAGS)

    def _usually_opens_reasoning(self, chat: Json) -> bool:
        """Guesses for builds that cannot render a prompt. Qwen3's hybrids, GLM-4.5 and 4.6 write the tag."""
        family = self.family(chat.get("model"))
        return "thinking" in family or not any(name in family for name in ("qwen3-", "glm-4.5", "glm-4.6"))


def _thinking(thinking: Thinking) -> Json:
    return thinking_switches(thinking._replace(effort="max") if thinking.effort == "xhigh" else thinking)
