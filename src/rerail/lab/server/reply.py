"""A reply, whole or as a stream."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from rerail.guard.wire.events import Json
from rerail.guard.wire.framing import DONE, sse
from rerail.guard.wire.request import given
from rerail.lab.engine.engine import Token
from rerail.lab.server.choice import ChatChoice, Choice
from rerail.lab.server.protocol import Options, StreamOptions


class Reply:
    def __init__(self, id: str, model: str, choices: list[Choice], options: Options) -> None:
        self._choices, self._options = choices, options
        kind = choices[0].chunk_object if options.stream else choices[0].whole_object
        self._head = {"id": id, "object": kind, "created": int(time.time()), "model": model}

    async def whole(self, tokens: asyncio.Queue[Token]) -> web.Response:
        async for _ in self._advanced(tokens):
            pass
        choices = [choice.as_json(choice.steps) for choice in self._choices]
        return json_response(self._head | {"choices": choices, "usage": self._total()} | self._about_prompt())

    async def stream(self, tokens: asyncio.Queue[Token], request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        wanted = self._options.stream_options or StreamOptions()

        async def send(choices: list[Json], usage: Json | None, **more: object) -> None:
            await response.write(sse(self._head | given(choices=choices, usage=usage, **more)))

        def running(choice: Choice) -> Json | None:
            if wanted.include_usage and wanted.continuous_usage_stats:
                return _usage(len(choice.sequence.prompt), len(choice.steps))
            return None

        await response.prepare(request)
        for choice in self._choices:
            if opening := choice.opening():
                await send([opening], running(choice), **self._about_prompt())
        async for choice in self._advanced(tokens):
            await send([choice.as_json(choice.steps[-1:])], running(choice))
        if wanted.include_usage:
            await send([], self._total())
        await response.write_eof(DONE)
        return response

    async def _advanced(self, tokens: asyncio.Queue[Token]) -> AsyncIterator[Choice]:
        unfinished = {choice.sequence: choice for choice in self._choices}
        while unfinished:
            token = await tokens.get()
            if choice := unfinished.get(token.sequence):  # the engine may be past a stop string
                choice.add(token)
                if choice.finish:
                    del unfinished[token.sequence]
                yield choice

    def _about_prompt(self) -> Json:
        """A chat has one prompt, so this stands beside its choices. A completion has it in each choice."""
        return self._choices[0].about_prompt() if isinstance(self._choices[0], ChatChoice) else {}

    def _total(self) -> Json:
        prompts = [choice.sequence for choice in self._choices[:: self._options.n]]
        usage = _usage(sum(len(each.prompt) for each in prompts), sum(len(choice.steps) for choice in self._choices))
        return usage | {"prompt_tokens_details": {"cached_tokens": sum(each.cached for each in prompts)}}


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def _usage(prompt: int, completion: int) -> Json:
    return {"prompt_tokens": prompt, "total_tokens": prompt + completion, "completion_tokens": completion}
