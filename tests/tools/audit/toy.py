"""A model of 24 tokens behind vLLM's routes, whose next token depends only on the last. Its faults are functions."""

import asyncio
import math
from functools import cache
from itertools import pairwise
from random import Random
from typing import NamedTuple

from aiohttp import web

VOCABULARY = 24


class Step(NamedTuple):
    position: int
    cached: bool
    running: int


@cache
def distribution(last, noise=0.0):
    """`noise` is the spread of what is added to the logits."""
    random = Random(last)
    weights = [math.exp(random.gauss(0, 2) + noise * random.gauss(0, 1)) for _ in range(VOCABULARY)]
    return tuple(weight / sum(weights) for weight in weights)


def fair(random, chances, tokens):
    return random.choices(range(VOCABULARY), chances)[0]


def listed(chances, token, top):
    return {token: math.log(chances[token])} | _likeliest(chances, top)


@cache
def _likeliest(chances, top):
    return {id: math.log(chances[id]) for id in sorted(range(VOCABULARY), key=lambda id: -chances[id])[:top]}


class Toy:
    """`noise` takes a `Step` of decoding. `weights` is noise that the prefill shares. `change` edits each choice."""

    def __init__(self, noise=lambda step: 0, draw=fair, weights=0, change=lambda choice: choice, **setup):
        self.noise, self.draw, self.weights, self.change = noise, draw, weights, change
        self.template, self.shift, self.words = setup.get("template", "{}:"), setup.get("shift", 0), setup.get("words")
        self.chats, self.keys, self._seen, self._running = [], set(), set(), 0
        self.app = web.Application()
        self.app.router.add_get("/v1/models", self._models)
        self.routes = {"/tokenize": self._tokenize, "/detokenize": self._text, "/v1/completions": self._run}
        self.app.add_routes(web.post(path, self._post) for path in self.routes)

    async def _post(self, request):
        self.keys.add(request.headers.get("Authorization"))
        return web.json_response(await self.routes[request.path](await request.json()))

    async def _models(self, request):
        return web.json_response({"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 8192}]})

    async def _tokenize(self, body):
        if messages := body.get("messages"):
            self.chats.append(messages)
        text = self.template.format("".join(m["content"] for m in messages)) if messages else body["prompt"]
        pieces = [text[start : start + 4] for start in range(0, len(text), 4)]
        return {"tokens": [(sum(piece.encode()) + self.shift) % VOCABULARY for piece in pieces]}

    async def _text(self, body):
        words = self.words or [f" w{token}" for token in body["tokens"]]
        return {"prompt": "".join(words[: len(body["tokens"])])}

    async def _run(self, body):
        prompt = body["prompt"]
        if top := body.get("prompt_logprobs"):
            pairs = pairwise(prompt[-65:])  # the other rows would only cost time
            rows = (listed(distribution(last, self.weights), token, top) for last, token in pairs)
            scored = [{id: {"logprob": logprob} for id, logprob in row.items()} for row in rows]
            choice = {"prompt_logprobs": [None] * (len(prompt) - len(scored)) + scored}
        else:
            choice = await self._generate(body)
        return {"choices": [self.change(choice)], "usage": {}}

    async def _generate(self, body):
        tokens, rows, random = list(body["prompt"]), [], Random(body["seed"])
        opening = tuple(tokens[:40])
        cached = len(opening) == 40 and opening in self._seen
        self._seen.add(opening)
        self._running += 1
        for step in range(body["max_tokens"]):
            if step % 8 == 0:
                await asyncio.sleep(0)
            chances = distribution(tokens[-1], self.weights + self.noise(Step(len(tokens), cached, self._running)))
            tokens.append(self.draw(random, chances, tokens))
            rows.append({f"token_id:{id}": p for id, p in listed(chances, tokens[-1], body["logprobs"]).items()})
        self._running -= 1
        return {"token_ids": tokens[len(body["prompt"]) :], "logprobs": {"top_logprobs": rows}}
