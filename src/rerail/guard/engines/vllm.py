"""vLLM."""

from functools import partial

from rerail.guard.engines.engine import Engine, RunningUsage, prompt_ending, short_chat, with_prefill
from rerail.guard.engines.server import Server
from rerail.guard.healing.retries import Prefix
from rerail.guard.protocol import Probing
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import ClientRequest, Dialect, Thinking, given

# Their prompts are rendered by code that ignores `continue_final_message`.
_CANNOT_CONTINUE = ("gpt-oss", "deepseek-v4-")
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_SHAPES_THE_PROMPT = ("model", "messages", "prompt", "tools", "chat_template_kwargs", *_CONTINUE)


class Vllm(RunningUsage):
    """A first attempt gets no usage options: the guard could not tell its own from those that the operator forces."""

    name = "vllm"
    abilities = "continues answers, closes reasoning, bypasses its cache, takes penalties"
    version_at = ("/version", "version")
    reasoning_budget = "thinking_token_budget"

    def penalty_fields(self, level: int, reach: int | None) -> Json:
        """Its repetition penalty covers the whole prompt. The frequency penalty counts only new output."""
        return super().penalty_fields(level, reach) if reach is None else Engine.penalties[level - 1]

    def dialect(self, model: str) -> Dialect:
        least_effort = "low" if "gpt-oss" in self.family(model) else "none"
        thinking = partial(_thinking, least_effort=least_effort)
        return Dialect(system_separator="", drops_billing_header=True, keeps_blocks=True, thinking=thinking)

    def continued(self, server: Server, chat: Json, keep: Prefix) -> Probing[Json | None]:
        # The template renders the prefill as history, and no template leaves the reasoning open there.
        if keep.thinking or any(name in f"{self.family(chat.get('model'))}-" for name in _CANNOT_CONTINUE):
            return None
        thought = "Pondering" if keep.reasoning else ""  # some templates drop it, and with it the closing tag
        trial = with_prefill(short_chat(chat), "Hello there", reasoning=thought, reasoning_content=thought) | _CONTINUE
        ending = yield from prompt_ending(server, trial, "/tokenize", "/detokenize")
        if ending is not None and not (ending.endswith("Hello there") and thought in ending):
            return None
        return with_prefill(chat, keep.content, reasoning=keep.reasoning, reasoning_content=keep.reasoning) | _CONTINUE

    def count_prompt(self, server: Server, request: ClientRequest) -> Probing[int | None]:
        chat = request.translate(self.dialect(request.model)).request.body
        answer = yield server.probe("/tokenize", {key: chat[key] for key in _SHAPES_THE_PROMPT if key in chat})
        count = answer.json.get("count")
        return count if isinstance(count, int) else None


def _thinking(thinking: Thinking, least_effort: str) -> Json:
    """It adds no `chat_template_kwargs`, which Mistral's tokenizers refuse."""
    if thinking.type in ("disabled", "between_tools"):
        return {"reasoning_effort": least_effort}
    budget = thinking.budget if thinking.type == "enabled" else None
    return given(reasoning_effort=thinking.effort, thinking_token_budget=budget)
