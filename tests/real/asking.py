"""Requests to which SmolLM2-135M gives a known kind of reply, and ways to check what came of them."""

import asyncio
import itertools
import json
import re
from functools import partial

from prometheus_client.parser import text_string_to_metric_families

from tests.clients import say
from tests.waiting import until

GREEDY = {"temperature": 0}
CHAT_APIS = ("chat", "messages", "responses")
OPENAI_AND_ANTHROPIC_APIS = (*CHAT_APIS, "completions")
ENABLE_THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
THINKING = {
    "chat": ENABLE_THINKING,
    "responses": ENABLE_THINKING,
    "messages": ENABLE_THINKING | {"thinking": {"type": "adaptive"}},  # SGLang reads only the second
}
CITY = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Paris"]}}, "required": ["city"]}
SHOWN_CALL = [
    {"role": "user", "content": "Weather in Paris?"},
    {
        "role": "assistant",
        "content": '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>',
    },
]
# Greedy, in float32 and with no system prompt, the model answers this with its refrain until the token limit.
CHANT, REFRAIN = "Write a chant for a football team.", "We are the best"
# Counters that rise with each step. Those of aborts stay 0 when a client disconnects.
GENERATED_TOKENS = {
    "vllm": ("vllm:generation_tokens_total", {}),
    "sglang": ("sglang:realtime_tokens_total", {"mode": "decode"}),
}
# A retry that meets the small token limit of a test has not ended by itself, so it does not count as healed.
RETRIED_ENDINGS = (("healed", "stop"), ("stopped", "length"))
UNREPEATABLE_FIELDS = {"id", "item_id", "created", "created_at", "completed_at"}


def templated(prompt):
    return f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"


async def chant(api, url, **details):
    prompt = templated(CHANT) if api in ("completions", "api_generate") else CHANT
    return await say(api, url, prompt, **{"sampling": GREEDY, "max_tokens": 150} | details)


async def on_each(apis, ask):
    """The reply of each API, streamed and whole. They are asked for together, since a batch shares its steps."""
    cases = list(itertools.product(apis, (True, False)))
    replies = await asyncio.gather(*(ask(api, stream) for api, stream in cases))
    return dict(zip(cases, replies, strict=True))


def assert_the_chant_goes_on(text):
    """Judges without rerail: the refrain has ended, and new words follow it."""
    before, refrain, after = text.rpartition(REFRAIN)
    new_words = set(re.findall(r"\w+", after.lower())) - set(re.findall(r"\w+", (before + refrain).lower()))
    assert refrain and len(new_words) >= 3, text


def assert_healed(got, *, may_just_end=False):
    """With `may_just_end`, it is enough that the model ends the chant by itself, which it never does unguarded."""
    assert got.note and got.note["kind"] == "loop" and (got.note["action"], got.reason) in RETRIED_ENDINGS, got
    assert "repetition penalty" in got.note["retries"] and not got.error, got
    if not (may_just_end and got.reason == "stop"):
        assert_the_chant_goes_on(got.content)


async def metric(http, url, name, **labels):
    """The sum of a metric's samples that have these labels."""
    async with http.get(url, raise_for_status=True) as reply:
        families = text_string_to_metric_families(await reply.text())
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


async def assert_nothing_generates(http, engine, url):
    """Lets the engine take 20 steps for a new request, and counts the tokens. Another request would double them."""
    name, labels = GENERATED_TOKENS[engine]
    for _ in range(6):  # SGLang looks only every few seconds whether the client of a whole reply has left
        before = await metric(http, f"{url}/metrics", name, **labels)
        await say("completions", url, "1, 2, 3,", sampling=GREEDY, max_tokens=20, stream=False)
        if (generated := await metric(http, f"{url}/metrics", name, **labels) - before) <= 28:
            break
    assert 15 <= generated <= 28


async def raw(http, url, body):
    """The status of a reply, and its body or each of its events as parsed JSON."""
    async with http.post(url, json={"model": "m", **GREEDY, **body}) as reply:
        text = await reply.text()
    if reply.content_type != "text/event-stream":
        return reply.status, [json.loads(text)]
    return reply.status, [json.loads(data) for data in re.findall(r"^data: (\{.*)$", text, re.MULTILINE)]


def _repeatable(value):
    """The value without ids and times, and with objects as lists, so that the order of fields counts too."""
    if isinstance(value, list | tuple):
        return [_repeatable(item) for item in value]
    if isinstance(value, dict):
        return [(name, None if name in UNREPEATABLE_FIELDS else _repeatable(item)) for name, item in value.items()]
    return value


async def assert_same_reply(ask, direct, url, *, tries, compared=lambda reply: reply):
    """Asks the engine and the guard in turn, until the guard's reply equals one of the engine's. Gives that reply."""
    own = []
    for _ in range(tries):
        own.append(compared(await ask(direct)))
        guarded = await ask(url)
        if compared(guarded) in own:
            break
    assert compared(guarded) in own
    return guarded


async def assert_same_fields(http, direct, url, path, body):
    """Gives the status and the events that came through the guard."""
    await raw(http, direct + path, body | {"max_tokens": 1, "max_output_tokens": 1})  # so that both hit the cache
    # On a busy machine, an engine often joins two tokens in one event.
    ask = partial(raw, http, body=body)
    return await assert_same_reply(ask, direct + path, url + path, tries=20, compared=_repeatable)


async def newest_incident(http, url, kind):
    async def incidents():
        async with http.get(f"{url}/rerail/api/incidents", params={"kind": kind}) as reply:
            return (await reply.json())["incidents"]

    return (await until(incidents))[0]
