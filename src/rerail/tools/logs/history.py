"""What a model had been given when it replied, as chat messages."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import given, text_of
from rerail.tools.logs.apis import MESSAGES, RESPONSES, api_of, has_messages_blocks, objects_in, read_request
from rerail.tools.logs.values import embedded, estimated_tokens

# A session's log may go on for ever, though its context cannot. Only this much of its end is kept.
MAX_MESSAGES, MAX_TOKENS = 2_000, 262_144

_OFTEN_LEFT_OUT = {"id": "", "tool_use_id": "", "call_id": "", "name": "", "input": {}}
_TEMPLATE_MARKER = re.compile(
    r"<[|｜][^|｜<>]{1,40}[|｜]>|</?(?:s|sop|start_of_turn|end_of_turn)>|\[(?:gMASK|/?INST)\]"
)
_ROLES = {"human": "user", "observation": "tool", "developer": "system"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "model", "ai", "bard", "bing", "function_call"), "assistant")


class Context(Struct, frozen=True):
    """What one reply was given. The replies of a conversation share their messages, and hold only references."""

    messages: Sequence[Json] = ()
    tools: Sequence[Json] = ()
    prompt: Sequence[str] = ()  # the text that is not the model's own
    tokens: int = 0  # an estimate
    new_tokens: int = 0  # of those, what the conversation's previous reply did not have
    turn: int | None = None

    last_user_message: str = ""


class History:
    """The end of a conversation that grows, which gives each reply its `Context`."""

    def __init__(self, messages: Iterable[Json] = (), tools: Sequence[Json] | None = None) -> None:
        self._messages: deque[Json] = deque()
        self._prompt: deque[str] = deque()
        self._sizes: deque[int] = deque()
        self._tokens = self._new_tokens = self._replies = 0
        self._last_user_message = ""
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
            if message["role"] == "user":
                self._last_user_message = self._prompt[-1] or self._last_user_message
            self._tokens += size
            self._new_tokens += size
            self._replies += is_reply
            while len(self._messages) > MAX_MESSAGES or self._tokens - self._sizes[0] > MAX_TOKENS:
                self._drop_oldest()

    def compact(self) -> None:
        """Drops every message, as an agent does when it has written a summary. The count of turns goes on."""
        while self._messages:
            self._drop_oldest()

    def context(self) -> Context:
        new_tokens, self._new_tokens = self._new_tokens, 0
        tokens = self._tokens + self._tool_tokens
        messages, prompt, turn = tuple(self._messages), tuple(self._prompt), self._replies + 1
        return Context(messages, self._tools, prompt, tokens, new_tokens, turn, self._last_user_message)

    def _drop_oldest(self) -> None:
        self._tokens -= self._sizes.popleft()
        if self._messages.popleft()["role"] != "assistant":
            self._prompt.popleft()


def context_of(request: Any) -> Context:
    """Reads a request of any API, a list of messages or a text. Anything else gives an empty context."""
    if not request:
        return Context()
    body = request if isinstance(request, dict) else {"messages": request}
    try:
        turns = embedded(body.get("messages"))
        if any("type" in turn and "role" not in turn for turn in objects_in(turns)):  # Responses items, as LiteLLM logs
            body = {"input": completed(turns)}
        elif isinstance(turns, list) and not isinstance(request, str):
            return History(*as_chat(body)).context()
        if api_of(body) == RESPONSES:
            chat = read_request(RESPONSES, body).as_chat.body
            return History(chat["messages"], chat.get("tools")).context()
        prompt = text_of(body.get("prompt") or body.get("messages"))  # which may hold any number of turns
    except (msgspec.MsgspecError, RecursionError):  # the reply is still worth reading
        return Context()
    tokens = estimated_tokens(prompt)
    return (
        Context([{"role": "user", "content": prompt}], (), [prompt], tokens, tokens, None, prompt)
        if prompt
        else Context()
    )


def rendered_context(prompt: str) -> Context:
    """Reads a prompt after its chat template, whose markers would else excuse a reply that runs on with them."""
    return context_of(_TEMPLATE_MARKER.sub("\n", prompt))


def as_chat(body: Json) -> tuple[list[Json], list[Json]]:
    """Gives the messages and tools of a Chat Completions, Messages or ShareGPT conversation."""
    messages = [chat_message(message) for message in msgspec.convert(embedded(body["messages"]), list[Json])]
    tools = objects_in(embedded(body.get("tools")))
    if has_messages_blocks({"messages": messages, "tools": tools}):
        return from_messages_api(messages, body.get("system"), tools)
    if system := text_of(body.get("system")):
        messages.insert(0, {"role": "system", "content": system})
    return messages, tools


def from_messages_api(messages: list[Json], system: Any = None, tools: Any = None) -> tuple[list[Json], list[Json]]:
    whole = [message | {"content": completed(message.get("content") or "")} for message in messages]
    chat = read_request(MESSAGES, {"messages": whole, "system": system, "tools": tools}).as_chat.body
    return chat["messages"], chat.get("tools", [])


def completed(items: Any) -> Any:
    """Gives blocks or items the fields that an API requires and a trimmed log may lack."""
    if isinstance(items, str):
        return items
    return [_OFTEN_LEFT_OUT | given(**item) for item in msgspec.convert(items, list[Json])]


class _Call(Struct):
    function: Json = {}


def chat_message(message: Json) -> Json:
    """Checks the shapes that a message's readers rely on, and turns ShareGPT's names into those of chat."""
    role = msgspec.convert(message.get("role") or message.get("from"), str).lower()
    if calls := message.get("tool_calls"):
        msgspec.convert(calls, list[_Call])
    spoken = {"content": message["value"]} if "value" in message else message
    return spoken | {"role": _ROLES.get(role, role)}


def texts_of(message: Json) -> Iterator[tuple[str, str]]:
    """The channels of a chat message that have text."""
    if reasoning := text_of(message.get("reasoning_content") or message.get("reasoning") or message.get("thinking")):
        yield "reasoning", reasoning
    if content := text_of(message.get("content")):
        yield "content", content
    for call in message.get("tool_calls") or ():
        if arguments := call.get("function", call).get("arguments"):
            yield "tool_args", arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
