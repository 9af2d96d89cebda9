"""Every API through its official SDK, with the result in one shape. Each client checks its stream's grammar."""

import json
from dataclasses import dataclass, field

import anthropic
import httpx
import httpx2
import ollama
import openai

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class ResponseFailed(Exception):
    pass


ERRORS = (openai.APIError, anthropic.APIError, ollama.ResponseError, ResponseFailed)
ERRORS += (httpx.TransportError, httpx2.TransportError)  # for a connection that breaks


def _http():
    return httpx2.AsyncClient(verify=False, timeout=600)  # loading certificates would take most of a test's time


@dataclass
class Got:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    reason: str | None = None  # stop, length or tool_calls
    note: dict | None = None
    usage: tuple | None = None  # prompt, completion
    error: str | None = None


@dataclass
class Asking:
    url: str
    prompt: str = "Tell me about the harbour."
    stream: bool = True
    tools: dict | None = None  # the schema of get_weather
    model: str = "m"
    max_tokens: int = 20_000
    sampling: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    extra: dict = field(default_factory=dict)

    @property
    def messages(self):
        return [*self.history, {"role": "user", "content": self.prompt}]

    @property
    def functions(self):
        return (
            [{"type": "function", "function": {"name": "get_weather", "parameters": self.tools}}] if self.tools else []
        )

    def openai(self):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="client-key", max_retries=0, http_client=_http())

    def body(self, **fields):
        return self.sampling | self.extra | {name: value for name, value in fields.items() if value}


def _note(got, thing):
    got.note = (thing.model_extra or {}).get("rerail") or got.note


async def _openai_reply(ask, got, create, read, **fields):
    options = {"include_usage": True} if ask.stream else None
    body = ask.body(max_tokens=ask.max_tokens, stream_options=options, tools=ask.functions)
    reply = await create(model=ask.model, stream=ask.stream, extra_body=body, **fields)
    ids = set()

    def take(chunk):
        ids.add(chunk.id)
        _note(got, chunk)
        if chunk.usage:
            got.usage = chunk.usage.prompt_tokens, chunk.usage.completion_tokens
        for choice in chunk.choices:
            assert got.reason is None, "a choice went on after its end"
            got.reason = choice.finish_reason
            read(choice)

    if ask.stream:
        async for chunk in reply:
            take(chunk)
    else:
        take(reply)
    assert len(ids) == 1


async def chat(ask, got):
    def read(choice):
        said = choice.delta if ask.stream else choice.message
        got.content += said.content or ""
        got.reasoning += said.model_extra.get("reasoning_content") or said.model_extra.get("reasoning") or ""
        for call in said.tool_calls or ():
            if call.function.name:
                assert call.id and getattr(call, "index", len(got.calls)) == len(got.calls)
                got.calls.append((call.function.name, ""))
            got.calls[-1] = got.calls[-1][0], got.calls[-1][1] + (call.function.arguments or "")

    async with ask.openai() as sdk:
        await _openai_reply(ask, got, sdk.chat.completions.create, read, messages=ask.messages)


async def completions(ask, got):
    def read(choice):
        got.content += choice.text

    async with ask.openai() as sdk:
        await _openai_reply(ask, got, sdk.completions.create, read, prompt=ask.prompt)


async def messages(ask, got):
    tools = [{"name": "get_weather", "input_schema": ask.tools}] if ask.tools else None
    request = {"model": ask.model, "max_tokens": ask.max_tokens, "messages": ask.messages}
    request["extra_body"] = ask.body(tools=tools)
    async with anthropic.AsyncAnthropic(
        base_url=ask.url, api_key="client-key", max_retries=0, http_client=_http(), timeout=600
    ) as sdk:
        if ask.stream:
            blocks, still_open, kinds = 0, set(), []
            async with sdk.messages.stream(**request) as stream:
                async for event in stream:
                    kinds.append(event.type)
                    _note(got, event)
                    if event.type == "content_block_start":
                        assert event.index == blocks
                        blocks, still_open = blocks + 1, still_open | {event.index}
                    elif event.type == "content_block_delta":
                        assert event.index in still_open
                        got.content += getattr(event.delta, "text", "")
                    elif event.type == "content_block_stop":
                        still_open.remove(event.index)
                message = await stream.get_final_message()
            assert not still_open and kinds[-2:] == ["message_delta", "message_stop"]
            assert kinds.count("message_start") == 1
        else:
            message = await sdk.messages.create(**request)
            _note(got, message)
    got.content = "".join(block.text for block in message.content if block.type == "text")
    got.reasoning = "".join(block.thinking for block in message.content if block.type == "thinking")
    got.calls = [(block.name, json.dumps(block.input)) for block in message.content if block.type == "tool_use"]
    got.reason = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls"}[message.stop_reason]
    usage = message.usage
    got.usage = usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens


def _item_text(item):
    parts = getattr(item, "content", None) or getattr(item, "summary", None) or ()
    return getattr(item, "arguments", None) or "".join(part.text for part in parts)


async def _follow_response(stream, got):
    deltas, done, numbers = [], [], []
    async for event in stream:
        if event.type != "response.in_progress":  # as a keep-alive, it repeats the last number
            numbers.append(getattr(event, "sequence_number", None))
        if event.type == "response.output_item.added":
            assert event.output_index in (None, len(deltas))  # llama.cpp leaves it out
            deltas.append("")
        elif event.type.endswith(".delta"):
            deltas[-1] += event.delta
            got.content += event.delta if event.type == "response.output_text.delta" else ""
        elif event.type == "response.output_item.done":
            done.append(_item_text(event.item))
    numbers = [number for number in numbers if number is not None]
    assert numbers == sorted(set(numbers))
    if event.type == "response.failed":
        raise ResponseFailed(event.response.error.message)
    assert event.type == f"response.{event.response.status}"
    assert deltas == done == [_item_text(item) for item in event.response.output]
    return event.response


async def responses(ask, got):
    tools = [{"type": "function", **function["function"]} for function in ask.functions]
    items = [{"type": "message"} | item for item in ask.messages]  # llama.cpp wants the type
    async with ask.openai() as sdk:
        body = ask.body(max_output_tokens=ask.max_tokens, tools=tools)
        response = await sdk.responses.create(model=ask.model, input=items, stream=ask.stream, extra_body=body)
        if ask.stream:
            response = await _follow_response(response, got)
    _note(got, response)
    got.content = response.output_text
    got.reasoning = "".join(_item_text(item) for item in response.output if item.type == "reasoning")
    got.calls = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
    got.reason = {"completed": "tool_calls" if got.calls else "stop", "incomplete": "length"}[response.status]
    got.usage = response.usage.input_tokens, response.usage.output_tokens


class _Tap(httpx.AsyncByteStream):
    """Ollama's SDK drops the fields that it does not know, and with them the note."""

    def __init__(self, response):
        self.inner, self.data, response.stream = response.stream, b"", self

    async def __aiter__(self):
        async for chunk in self.inner:
            self.data += chunk
            yield chunk

    async def aclose(self):
        await self.inner.aclose()


async def _ollama_reply(ask, got, method, **fields):
    taps = []

    async def tap(response):
        taps.append(_Tap(response))

    options = ask.sampling | {"num_predict": ask.max_tokens}
    async with ollama.AsyncClient(ask.url, verify=False, event_hooks={"response": [tap]}) as sdk:
        reply = await getattr(sdk, method)(ask.model, stream=ask.stream, options=options, **fields, **ask.extra)

        def take(part):
            assert got.reason is None, "a line followed the last"
            said = part.message if method == "chat" else part
            got.content += (said.content if method == "chat" else part.response) or ""
            got.reasoning += said.thinking or ""
            got.calls += [(c.function.name, json.dumps(c.function.arguments)) for c in said.get("tool_calls") or ()]
            if part.done:
                got.reason = "tool_calls" if got.calls else part.done_reason
                got.usage = part.prompt_eval_count, part.eval_count

        if ask.stream:
            async for part in reply:
                take(part)
        else:
            take(reply)
    got.note = json.loads(taps[0].data.splitlines()[-1]).get("rerail")


async def api_chat(ask, got):
    await _ollama_reply(ask, got, "chat", messages=ask.messages, tools=ask.functions)


async def api_generate(ask, got):
    await _ollama_reply(ask, got, "generate", prompt=ask.prompt)


APIS = {client.__name__: client for client in (chat, completions, messages, responses, api_chat, api_generate)}


async def say(api, url, prompt=Asking.prompt, **details):
    """What the client has at the end, with the SDK's error if it raised one."""
    got = Got()
    try:
        await APIS[api](Asking(url, prompt, **details), got)
    except ERRORS as error:
        got.error = str(error) or repr(error)
    return got
