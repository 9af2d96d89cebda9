"""The routes. Nothing in their answers tells of the faults."""

import time
import uuid
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, COMPLETIONS
from rerail.lab.engine.batch import nth
from rerail.lab.engine.engine import Engine
from rerail.lab.engine.sampling import Sampling
from rerail.lab.engine.sequence import Sequence
from rerail.lab.errors import LabError
from rerail.lab.server.choice import ChatChoice, Choice, TextChoice
from rerail.lab.server.driver import Driver
from rerail.lab.server.metrics import Metrics
from rerail.lab.server.protocol import Chat, Completion, Detokenize, Options, decode, read
from rerail.lab.server.reply import Reply, json_response

_VERSION = "0.35.0"  # of the vLLM whose API this follows
_COMPLETION_TOKENS = 16  # the API's default


class Server:
    """Answers only while `driver.run` runs."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._model, self._metrics = engine, engine.model, Metrics(engine)
        self._started = int(time.time())
        self.driver = Driver(engine)
        self.app = web.Application(middlewares=[_errors])  # its limit of 1 MiB a body bounds the time to tokenize
        self.app.add_routes(
            [
                web.post(CHAT, self._chat),
                web.post(COMPLETIONS, self._complete),
                web.post("/tokenize", self._tokenize),
                web.post("/detokenize", self._detokenize),
                web.get("/v1/models", self._models),
                web.get("/version", self._version),
                web.get("/health", self._health),
                web.get("/metrics", self._metrics_page),
            ]
        )

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = await self._body(request)
        chat = read(body, Chat)
        if chat.tools and chat.tool_choice != "none":
            raise LabError('The lab has no --tool-call-parser, so with `tools`, `tool_choice` must be "none".')
        if "max_completion_tokens" in body:
            body["max_tokens"] = body["max_completion_tokens"]
        top = chat.top_logprobs if chat.logprobs else None
        return await self._answer(request, body, ChatChoice, [self._rendered(chat)], top)

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body = {"max_tokens": _COMPLETION_TOKENS} | await self._body(request)
        completion = read(body, Completion)
        return await self._answer(request, body, TextChoice, self._encoded(completion), completion.logprobs)

    async def _answer(
        self, request: web.Request, body: Json, kind: type[Choice], prompts: list[list[int]], top: int | None
    ) -> web.StreamResponse:
        options = read(body, Options)
        only_echo = options.echo and body.get("max_tokens") == 0  # vLLM then generates one token, and hides it
        sampling = read(body | {"max_tokens": 1} if only_echo else body, Sampling)
        prompt_top = top if options.echo and options.prompt_logprobs is None else options.prompt_logprobs
        id = f"{kind.prefix}-{uuid.uuid4().hex[:16]}"
        choices = []
        for index, prompt in enumerate(prompt for prompt in prompts for _ in range(options.n)):
            name = f"{id}-{index}" if index else id
            sequence = Sequence(prompt, nth(sampling, index % options.n), name, options.cache_salt)
            sequence.prompt_top = prompt_top
            choices.append(kind(index, sequence, self._model.tokenizer, options, top, only_echo=only_echo))
        reply = Reply(id, self._model.name, choices, options)
        with self.driver.running([choice.sequence for choice in choices]) as tokens:
            try:
                return await (reply.stream(tokens, request) if options.stream else reply.whole(tokens))
            finally:
                self._metrics.finished.update(choice.finish or "abort" for choice in choices)

    async def _tokenize(self, request: web.Request) -> web.Response:
        body = await self._body(request)
        tokens = self._rendered(read(body, Chat)) if "messages" in body else self._encoded(read(body, Completion))[0]
        self._model.check_tokens(tokens)
        pieces = self._model.tokenizer.convert_ids_to_tokens(tokens) if body.get("return_token_strs") else None
        context = self._engine.context
        return json_response({"count": len(tokens), "max_model_len": context, "tokens": tokens, "token_strs": pieces})

    async def _detokenize(self, request: web.Request) -> web.Response:
        tokens = read(await self._body(request), Detokenize).tokens
        self._model.check_tokens(tokens)
        return json_response({"prompt": self._model.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)})

    async def _models(self, request: web.Request) -> web.Response:
        name = self._model.name
        card = {"id": name, "object": "model", "created": self._started, "owned_by": "vllm", "root": name}
        return json_response({"object": "list", "data": [card | {"max_model_len": self._engine.context}]})

    async def _version(self, request: web.Request) -> web.Response:
        return json_response({"version": _VERSION})

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response()

    async def _metrics_page(self, request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._metrics), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _body(self, request: web.Request) -> Json:
        body = decode(await request.read())
        if (name := body.get("model")) and name != self._model.name:
            raise web.HTTPNotFound(text=f"The model `{name}` does not exist. This server has `{self._model.name}`.")
        return body

    def _rendered(self, chat: Chat) -> list[int]:
        options = {
            "tools": chat.tools or None,
            "add_generation_prompt": chat.add_generation_prompt,
            "continue_final_message": chat.continue_final_message,
            "chat_template": self._engine.chat_template,  # and never a client's, which would be code
        }
        return self._model.chat(chat.messages, **chat.chat_template_kwargs | options)

    def _encoded(self, completion: Completion) -> list[list[int]]:
        prompt = completion.prompt
        several = [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else prompt
        special = completion.add_special_tokens
        return [
            self._model.encode(each, special) if isinstance(each, str) else read(each, list[int]) for each in several
        ]


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except LabError as error:
        status, message = 400, str(error)
    except web.HTTPError as error:
        status, message = error.status, error.text or error.reason
    except ConnectionError:  # the client left between two tokens
        return web.Response()
    kind = HTTPStatus(status).phrase.replace(" ", "") + "Error"
    return json_response({"error": {"message": message, "type": kind, "param": None, "code": status}}, status)
