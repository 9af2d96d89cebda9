"""A client's request, in terms that hold for every API."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rerail.guard.wire.events import Json

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"

_WANTS_ODD_TEXT = ("suffix", "echo", "ignore_eos", "min_tokens")
_GRAMMARS = ("grammar", "json_schema", "structured_outputs", "regex", "ebnf")
_GRAMMARS_OF_OLDER_VLLM = ("guided_json", "guided_regex", "guided_choice", "guided_grammar")
_FILL_IN_THE_MIDDLE = re.compile(r"<[|｜]?fim[_▁-]|<\|code_(?:prefix|suffix)\|>|<PRE>.*<SUF>|\[SUFFIX\]")
_TEMPLATED = re.compile(r"<[|｜]\w|<start_of_turn>|\[INST\]|\[gMASK\]|\]~b\]|^(?:### )?Assistant:", re.M)


class Request(NamedTuple):
    path: str
    body: Json


@dataclass(frozen=True)
class ClientRequest:
    original: Request
    as_chat: Request  # the same as a chat or completions request, which most retries start from
    stream: bool
    translates: bool = True  # False if `as_chat` lacks something that the reply depends on

    def check(self) -> None:
        """Raises now if the request is misshapen, and not in the middle of its reply."""
        _ = self.prompt, self.tools, self.structured

    @property
    def model(self) -> str:
        return str(self.as_chat.body.get("model") or "")

    @property
    def raw(self) -> bool:
        """The model continues a text; there are no turns."""
        return self.as_chat.path == COMPLETIONS

    @cached_property
    def messages(self) -> list[Json]:
        return [] if self.raw else list(self.as_chat.body["messages"])

    @cached_property
    def prompt(self) -> str:
        """System, user and tool-result text. An earlier reply's loop must not excuse a new one."""
        if self.raw:
            return text_of(self.as_chat.body["prompt"])
        return "\n".join(text_of(m.get("content")) for m in self.messages if m["role"] != "assistant")

    @cached_property
    def choices(self) -> int:
        prompts = self.as_chat.body["prompt"] if self.raw else ""
        batch = len(prompts) if isinstance(prompts, list) and not isinstance(prompts[0], int) else 1
        return int(self.as_chat.body.get("n") or 1) * batch

    @cached_property
    def max_tokens(self) -> int | None:
        limits = (self.as_chat.body.get(key) for key in ("max_completion_tokens", "max_tokens", "n_predict"))
        return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)

    @property
    def greedy(self) -> bool:
        return self.as_chat.body.get("temperature") == 0 or self.as_chat.body.get("top_k") == 1

    @property
    def seed(self) -> int | None:
        seed = self.as_chat.body.get("seed")
        return seed if isinstance(seed, int) and seed >= 0 else None

    @cached_property
    def tools(self) -> frozenset[str]:
        """The names of the tools that the reply may call."""
        body = self.as_chat.body
        declared = () if body.get("tool_choice") == "none" else body.get("tools") or ()
        return frozenset(tool["function"]["name"] for tool in declared if "function" in tool)

    @cached_property
    def structured(self) -> bool:
        """A grammar shapes the answer, and would start again after a prefill."""
        body = self.as_chat.body
        formatted = (body.get("response_format") or {}).get("type", "text") != "text"
        return formatted or any(body.get(key) for key in _GRAMMARS + _GRAMMARS_OF_OLDER_VLLM)

    @property
    def wants_odd_text(self) -> bool:
        body = self.as_chat.body
        if any(body.get(key) for key in _WANTS_ODD_TEXT) or body.get("prompt_logprobs") is not None:
            return True
        return self.raw and _FILL_IN_THE_MIDDLE.search(self.prompt) is not None

    @property
    def bare(self) -> bool:
        """A raw prompt in plain words, which an instruct model was never trained to answer."""
        return self.raw and bool(self.prompt) and not _TEMPLATED.search(self.prompt)

    @property
    def prefilled(self) -> bool:
        return any(message["role"] == "assistant" for message in self.messages[-1:])

    @property
    def has_history(self) -> bool:
        return any(message["role"] == "assistant" for message in self.messages)

    @property
    def has_images(self) -> bool:
        parts = (part for m in self.messages if isinstance(m.get("content"), list) for part in m["content"])
        return any("text" not in part for part in parts)

    @property
    def conversation(self) -> str:
        """What every turn of a conversation shares."""
        opening = next((m.get("content") for m in self.messages if m["role"] == "user"), self.prompt)
        return f"{self.model} {self.original.body.get('prompt_cache_key') or text_of(opening)[:10_000]}"

    @property
    def estimated_prompt_tokens(self) -> int:
        body = self.as_chat.body
        strings = _strings([body.get("messages"), body.get("prompt"), body.get("tools")])
        return 1 + sum(len(string.encode()) for string in strings if not string.startswith("data:")) // 4


def text_of(content: Any) -> str:
    """The text of a string, or of a list of strings or content parts."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    return text_of(content.get("text")) if isinstance(content, dict) else ""


def given(**fields: Any) -> Json:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
