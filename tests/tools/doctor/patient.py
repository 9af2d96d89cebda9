"""A simulated model and server. A fault is a function of the call that gives a bad reply, or None."""

import asyncio
import json
import re
import zlib
from dataclasses import dataclass
from types import SimpleNamespace

from aiohttp import web

from rerail.guard.prefix import shared_length
from rerail.proxy.server import listening
from rerail.tools.doctor.diagnose import Options, diagnose
from rerail.tools.doctor.report import report_of
from testbed.dialects import Reply, openai_whole, sse
from tests.texts import GOOD, salad

TOKEN = re.compile(r"<\|im_\w+\|>|\s*\w{1,8}|\s*\S|\s+")
CLOCK = SimpleNamespace(now=0.0)
HELLO = "Hello! How can I help you today?"
SALAD = salad(1500)


@dataclass
class Call:
    body: dict
    prompt: str
    answer: str  # of a sound server
    tokens: int
    cached: int  # characters
    beside: list  # the calls that overlap it

    @property
    def raw(self):
        return "prompt" in self.body


def when(condition, bad=SALAD):
    return lambda call: bad if condition(call) else None


def one_in(many, text):
    return zlib.crc32(text.encode()) % many == 0


def chatml(messages):
    turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
    prefilled = messages[-1]["role"] == "assistant"
    return turns.removesuffix("<|im_end|>\n") if prefilled else turns + "<|im_start|>assistant\n"


def answer_to(body, prompt):
    asked, _, begun = prompt.rpartition("<|im_start|>user\n")[2].partition("<|im_end|>\n<|im_start|>assistant\n")
    if body.get("frequency_penalty") or body.get("temperature", 0) > 1:
        return "Well, here is another way to put it, in rather different words."
    if asked.startswith("Repeat: "):
        return asked.removeprefix("Repeat: ").removeprefix(begun)
    if about := re.match(r"What does the (\w+) have", asked):
        known = re.search(rf"The {about[1]} has .*?\.", prompt)
        return known[0].removeprefix(begun) if known else " nothing that I know of."
    return HELLO if len(asked) < 16 else GOOD[:200]


class Patient:
    """`speed` is in generated tokens a second, and prompts are read ten times as fast."""

    def __init__(self, fault=None, engine="vllm", context=4096, keeps=None, refuses=(), drafts=False, speed=50):
        self.fault, self.keeps, self.refuses, self.speed = fault or (lambda call: None), keeps, refuses, speed
        self.calls, self.most_at_once, self.keys = [], 0, set()
        self._running, self._seen = [], {}
        listed = {"data": [{"id": "m", "owned_by": engine, "max_model_len": context}]}
        metrics = "vllm:spec_decode_num_draft_tokens_total 1000\nvllm:spec_decode_num_accepted_tokens_total 980\n"
        self.app = web.Application()
        self.app.router.add_get("/v1/models", _page(json.dumps(listed)))
        self.app.router.add_get("/metrics", _page(metrics * drafts))
        for path in ("/v1/chat/completions", "/v1/completions"):
            self.app.router.add_post(path, self._generate)

    async def _generate(self, request):
        body = await request.json()
        self.keys.add(request.headers.get("Authorization"))
        roles = {message["role"] for message in body.get("messages", ())}
        if refused := [name for name in self.refuses if name in roles or body.get(name) is not None]:
            return web.json_response({"error": {"message": f"no chat template for {refused}"}}, status=400)
        call = self._call(body)
        self._running.append(call)
        self.most_at_once = max(self.most_at_once, len(self._running))
        try:
            for _ in range(12):  # turns of the loop and not time, so that requests sent together always overlap
                await asyncio.sleep(0)
                call.beside += [other for other in self._running if other is not call]
        finally:
            self._running[:] = [other for other in self._running if other is not call]
        return _response(call, self.fault(call), self.speed)

    def _call(self, body):
        prompt = body.get("prompt") or chatml(body["messages"])
        tokens = TOKEN.findall(prompt)[-(self.keeps or 10**9) :]
        prompt, key = "".join(tokens), (body.get("cache_salt"), prompt[:40])
        cached = shared_length(prompt, self._seen.get(key, ""))
        self._seen[key] = prompt
        self.calls.append(Call(body, prompt, answer_to(body, prompt), len(tokens), cached, []))
        return self.calls[-1]


def _page(text):
    async def page(request):
        return web.Response(text=text)

    return page


def _response(call, bad, speed):
    reply = bad if isinstance(bad, Reply) else Reply(call.answer if bad is None else bad)
    if reply.status != 200:
        return web.json_response({"error": {"message": reply.content}}, status=reply.status)
    for stop in call.body.get("stop") or ():
        reply.content = reply.content.partition(stop)[0]
    limit = call.body.get("max_tokens", 10**6)
    thought = TOKEN.findall(reply.reasoning)[:limit]
    said = TOKEN.findall(reply.content)[: limit - len(thought)]
    reason = "length" if len(thought + said) == limit else reply.reason
    usage = {"prompt_tokens": call.tokens, "completion_tokens": len(thought + said)}
    usage["prompt_tokens_details"] = {"cached_tokens": call.cached // 4}
    CLOCK.now += (len(thought + said) + (call.tokens - call.cached / 5) / 10) / speed
    whole = openai_whole(Reply("".join(said), "".join(thought), reply.calls, reason), call.body) | {"usage": usage}
    if not call.body.get("stream"):
        return web.json_response(whole)
    (choice,) = whole["choices"]
    if not call.raw:
        choice["delta"] = choice.pop("message")
    return web.Response(body=sse(whole) + b"data: [DONE]\n\n", content_type="text/event-stream")


async def examine(patient, **options):
    """The report's data."""
    async with listening(patient.app) as url:
        return report_of(await diagnose(Options(**{"url": url, "budget": 150, "seed": 1} | options))).data


def ids(report):
    return [cause["id"] for cause in report["causes"]]
