"""What a model had been given when it replied, as chat messages."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import text_of
from rerail.tools.logs.values import estimated_tokens

# A session's log may go on for ever, though its context cannot. Only this much of its end is kept.
MAX_MESSAGES, MAX_TOKENS = 2_000, 262_144


class Context(Struct, frozen=True):
    """The replies of one conversation share their messages, so each costs only its references."""

    messages: Sequence[Json] = ()
    tools: Sequence[Json] = ()
    prompt: Sequence[str] = ()  # the text that is not the model's own
    tokens: int = 0  # an estimate
    new_tokens: int = 0  # of those, what the conversation's previous reply did not have
    turn: int | None = None


class History:
    def __init__(self, messages: Iterable[Json] = (), tools: Sequence[Json] | None = None) -> None:
        self._messages: deque[Json] = deque()
        self._prompt: deque[str] = deque()
        self._sizes: deque[int] = deque()
        self._tokens = self._new_tokens = self._replies = 0
        self.set_tools(tools or ())
        self.extend(messages)

    def set_tools(self, tools: Sequence[Json]) -> None:
        self._tools = tools
        self._tool_tokens = len(msgspec.json.encode(tools)) // 4
        self._new_tokens += self._tool_tokens

    def extend(self, messages: Iterable[Json]) -> None:
        for message in messages:
            is_reply = message["role"] == "assistant"
            size = sum(estimated_tokens(text) for _, text in texts_of(message))
            self._messages.append(message)
            self._sizes.append(size)
            if not is_reply:
                self._prompt.append(text_of(message.get("content")))
            self._tokens += size
            self._new_tokens += size
            self._replies += is_reply
            while len(self._messages) > MAX_MESSAGES or self._tokens - self._sizes[0] > MAX_TOKENS:
                self._drop_oldest()

    def compact(self) -> None:
        """The agent has replaced its history by a summary. The count of turns goes on."""
        while self._messages:
            self._drop_oldest()

    def context(self) -> Context:
        new_tokens, self._new_tokens = self._new_tokens, 0
        tokens = self._tokens + self._tool_tokens
        return Context(tuple(self._messages), self._tools, tuple(self._prompt), tokens, new_tokens, self._replies + 1)

    def _drop_oldest(self) -> None:
        self._tokens -= self._sizes.popleft()
        if self._messages.popleft()["role"] != "assistant":
            self._prompt.popleft()


def asked(prompt: str) -> Context:
    """The context of a prompt that is one text. It may hold any number of turns."""
    if not prompt:
        return Context()
    tokens = estimated_tokens(prompt)
    return Context([{"role": "user", "content": prompt}], (), [prompt], tokens, tokens)


def texts_of(message: Json) -> Iterator[tuple[str, str]]:
    """The channels of a chat message that have text."""
    if reasoning := text_of(message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")):
        yield "reasoning", reasoning
    if content := text_of(message.get("content")):
        yield "content", content
    for call in message.get("tool_calls") or ():
        if arguments := call.get("function", call).get("arguments"):
            yield "tool_args", arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
