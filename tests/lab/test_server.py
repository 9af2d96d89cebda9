import asyncio
import random

import openai
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from rerail.guard.engines.drafts import Drafts
from rerail.guard.healing.retries import Prefix
from rerail.lab.engine.engine import Engine
from rerail.lab.engine.sampling import Sampling
from rerail.lab.faults import parse
from rerail.lab.server.protocol import Options
from rerail.lab.server.text import Detokenizer
from rerail.proxy.client import Client, base_url
from testbed.lab import serving
from tests.waiting import until

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello there, how are you today?"}]


@pytest.fixture
def letters(llama):
    """Settings under which the random model writes plain letters."""
    return {"logit_bias": dict.fromkeys(map(str, llama.encode("abcdefghijklmnop")), 100), "temperature": 0}


@pytest.fixture
async def url(llama):
    async with serving(Engine(llama, parse(["speculation:verifier=correct,ngram=1"]))) as url:
        yield url


@pytest.fixture
async def client(url):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def post(http, url):
    async def post(path=CHAT, **body):
        async with http.post(url + path, json=({"messages": HELLO} if path == CHAT else {}) | body) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    return post


async def metrics(http, url):
    async with http.get(f"{url}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    return {
        sample.labels.get("finished_reason", sample.name): sample.value for each in families for sample in each.samples
    }


def text_of(reply):
    return reply["choices"][0]["message"]["content"]


async def test_a_stream_is_the_whole_reply_with_running_usage(client, llama):
    request = {"model": llama.name, "messages": HELLO, "seed": 1, "max_tokens": 30, "n": 2, "logprobs": True}
    whole = await client.chat.completions.create(**request, top_logprobs=2)
    usage = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = [
        c async for c in await client.chat.completions.create(**request, stream=True, stream_options=usage)
    ]
    for choice in whole.choices:
        own = [chunk for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(chunk.choices[0].delta.content for chunk in own) == choice.message.content
        assert [chunk.usage.completion_tokens for chunk in own] == list(range(len(choice.logprobs.content) + 1))
        assert [chunk.choices[0].finish_reason for chunk in own[-2:]] == [None, choice.finish_reason]
        assert all(len(token.top_logprobs) == 2 for token in choice.logprobs.content)
    assert whole.choices[0].message.content != whole.choices[1].message.content
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


async def test_a_completion_of_the_chats_tokens_is_the_chat(client, post, llama, letters):
    tokens = (await post("/tokenize", messages=HELLO))["tokens"]
    text = (await post("/detokenize", tokens=tokens))["prompt"]
    assert text.endswith("today?<|im_end|>\n<|im_start|>assistant\n")
    chat = await post(max_completion_tokens=16, **letters)
    for prompt in (text, tokens, [tokens], [text, text]):
        completion = await client.completions.create(model=llama.name, prompt=prompt, logprobs=1, **letters)
        assert {choice.text for choice in completion.choices} == {text_of(chat)}
    logprobs = completion.choices[1].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (list(text_of(chat)), list(range(16)))
    assert all(
        logprob <= max(top.values())
        for logprob, top in zip(logprobs.token_logprobs, logprobs.top_logprobs, strict=True)
    )


async def test_a_salt_bypasses_the_cache(post):
    replies = [await post(max_tokens=1, cache_salt=salt) for salt in (None, None, "new", "new")]
    assert [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies] == [0, 48, 0, 48]


async def test_stop_strings_and_tokens(post, llama, letters):
    text = text_of(await post(max_tokens=30, **letters))
    stop, letter = text[10:14], text[10]
    [token] = llama.encode(letter)
    for fields, reason, before, ending in (
        ({"stop": stop}, stop, text[: text.index(stop)], stop),
        ({"stop_token_ids": [token]}, token, text[: text.index(letter)], letter),
    ):
        for include in (False, True):
            reply = await post(max_tokens=30, include_stop_str_in_output=include, **fields, **letters)
            assert text_of(reply) == before + ending * include
            assert (reply["choices"][0]["finish_reason"], reply["choices"][0]["stop_reason"]) == ("stop", reason)
            assert reply["usage"]["completion_tokens"] == len(before + ending)


async def test_the_end_of_turn_can_be_ignored_shown_and_put_off(post):
    ending = {"logit_bias": {"2": 100}, "max_tokens": 5}
    assert (await post(**ending))["usage"]["completion_tokens"] == 1
    assert (await post(**ending, min_tokens=3))["usage"]["completion_tokens"] == 4
    assert text_of(await post(**ending, ignore_eos=True)) == ""
    assert text_of(await post(**ending, ignore_eos=True, skip_special_tokens=False)) == "<|im_end|>" * 5


async def test_rerail_takes_it_for_vllm_and_continues_its_replies(http, url, post, llama, letters):
    client = Client(http, base_url(url), {})
    engine = await client.identify()
    assert (engine.name, list(engine.models)) == ("vllm", [llama.name]) and engine.version
    text = text_of(await post(max_tokens=30, **letters))
    continued = await client.run(engine.continued(client.server, {"messages": HELLO}, Prefix(content=text[:12])))
    assert text_of(await post(**continued, max_tokens=18, **letters)) == text[12:]
    assert Drafts().read_metrics((await client.ask("/metrics")).text)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_client_that_leaves_frees_its_pages(http, url, stream):
    async def ask():
        body = {"messages": HELLO, "ignore_eos": True, "stream": stream, "n": 8}
        async with http.post(url + CHAT, json=body) as response:
            await response.read()

    async def has(name, value):
        return (await metrics(http, url))[name] == value

    request = asyncio.create_task(ask())
    await until(lambda: has("vllm:num_requests_running", 8))
    request.cancel()
    await until(lambda: has("vllm:kv_cache_usage_perc", 0))
    figures = await metrics(http, url)
    assert (figures["abort"], figures["length"]) == (8, 0)
    assert figures["vllm:generation_tokens_total"] < 8 * 1900


async def test_bad_requests_get_vllms_error(http, url, post):
    for body, status, words in [
        ({"messages": [{"role": "user", "content": "x" * 3000}]}, 400, "maximum context length is 2048 tokens"),
        ({"messages": [{"role": "user", "content": "x" * 2**21}]}, 413, "body size"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"content": "x"}]}, 400, "role"),
        ({"temperature": -1}, 400, "temperature"),
        ({"max_tokens": "many"}, 400, "max_tokens"),
        ({"logit_bias": {"9999": 1}}, 400, "9999 is out of vocabulary"),
        ({"stop": list("abcde")}, 400, "stop"),
        ({"continue_final_message": True}, 400, "add_generation_prompt"),
        ({"stream_options": {"include_usage": True}}, 400, "stream=True"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format"),
        ({"tools": [{"type": "function"}]}, 400, "tool_choice"),
        ({"model": "other"}, 404, "`other` does not exist"),
    ]:
        async with http.post(url + CHAT, json={"messages": HELLO} | body) as response:
            error = (await response.json())["error"]
        assert (response.status, error["code"]) == (status, status)
        assert words in error["message"]
    assert await post(max_tokens=1, unknown_field=1, temperature=None)


async def test_no_body_breaks_the_engine(http, url, post):
    chance = random.Random(0)
    odd = [
        None,
        True,
        -1,
        0,
        1,
        2,
        1e-300,
        1e300,
        2**70,
        "",
        "x",
        "nan",
        "inf",
        [],
        [[]],
        [1, "x"],
        [-1],
        {},
        {"1": 1e300},
    ]
    fields = [*Options.__struct_fields__, *Sampling.__struct_fields__, "prompt", "messages", "logprobs", "top_logprobs"]
    for _ in range(400):
        body = {"messages": HELLO, "prompt": "Hi", "stream": False}
        body |= {field: chance.choice(odd) for field in chance.sample(fields, 2)} | {"max_tokens": 2}
        async with http.post(url + chance.choice([CHAT, "/v1/completions", "/tokenize"]), json=body) as response:
            assert response.status in (200, 400), body
            await response.read()
    assert await post(max_tokens=1)


async def test_prompt_logprobs_are_transformers_own_and_read_no_cache(post, llama):
    prompt = llama.encode("Many words make a prompt of several chunks. " * 14)
    logprobs = llama.network(torch.tensor([prompt])).logits[0].log_softmax(1)
    expected = pytest.approx([float(row[token]) for row, token in zip(logprobs, prompt[1:], strict=False)], abs=1e-3)
    await post("/v1/completions", prompt=prompt, max_tokens=1)
    scored = await post("/v1/completions", prompt=prompt, max_tokens=1, prompt_logprobs=2, return_token_ids=True)
    (choice,), cached = scored["choices"], scored["usage"]["prompt_tokens_details"]["cached_tokens"]
    first, *rows = choice["prompt_logprobs"]
    assert (first, cached, choice["prompt_token_ids"]) == (None, 0, prompt)
    assert [row[str(token)]["logprob"] for row, token in zip(rows, prompt[1:], strict=True)] == expected
    assert all({1, 2} <= {entry["rank"] for entry in row.values()} for row in rows)

    (echoed,) = (await post("/v1/completions", prompt=prompt, max_tokens=0, echo=True, logprobs=1))["choices"]
    assert echoed["text"] == llama.tokenizer.decode(prompt) and echoed["logprobs"]["token_logprobs"][1:] == expected
    chat = await post(max_tokens=1, prompt_logprobs=0, return_token_ids=True)
    assert chat["prompt_token_ids"] == llama.chat(HELLO) and len(chat["prompt_logprobs"]) == len(llama.chat(HELLO))


def test_text_in_pieces_is_the_text_up_to_its_stop(llama):
    chance = random.Random(0)
    for _ in range(200):
        text, stop = ("".join(chance.choices("ab é語🙂", k=length)) for length in (20, 2))
        detokenizer, got = Detokenizer(llama.tokenizer, llama.encode("語語"), Options(stop=stop)), ""
        tokens = llama.encode(text)
        while tokens and not detokenizer.stopped_by:
            got += detokenizer.feed([tokens.pop(0)], last=not tokens, may_stop=True)
        assert got == text.partition(stop)[0]
