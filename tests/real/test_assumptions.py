"""What the adapters of vLLM and SGLang assume, asked of the engines with no guard between."""

import uuid

from tests.clients import say
from tests.real.asking import GREEDY, raw

QUESTION = {"role": "user", "content": "Describe a lighthouse."}


async def test_a_prefill_is_continued_as_the_uncut_reply_went_on(served, http):
    uncut = (await say("chat", served.direct, QUESTION["content"], sampling=GREEDY, max_tokens=14)).content
    begun = " ".join(uncut.split()[:4])
    body = {"messages": [QUESTION, {"role": "assistant", "content": begun}], "max_tokens": 14}
    body |= {"continue_final_message": True, "add_generation_prompt": False}
    _, (reply,) = await raw(http, f"{served.direct}/v1/chat/completions", body)
    assert len(begun) < len(uncut) and (begun + reply["choices"][0]["message"]["content"]).startswith(uncut)


async def test_sglangs_generate_route_applies_no_chat_template(sglang):
    asking = {"stream": False, "sampling": GREEDY, "max_tokens": 5}
    generated = await say("api_generate", sglang, "One, two,", extra={"system": "Count."}, **asking)
    completed = await say("completions", sglang, "Count.\n\nOne, two,", **asking)
    assert (generated.content, generated.usage) == (completed.content, completed.usage) and generated.content


async def test_a_cache_salt_keeps_a_prompt_apart_from_the_cache(served, http):
    async def cached_tokens(**salt):
        body = {"messages": [QUESTION | {"content": QUESTION["content"] * 12}], "max_tokens": 1, **salt}
        _, (reply,) = await raw(http, f"{served.direct}/v1/chat/completions", body)
        return (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)

    await cached_tokens()
    salt = uuid.uuid4().hex
    assert await cached_tokens() >= 32
    assert await cached_tokens(cache_salt=salt) == 0
    assert await cached_tokens(cache_salt=salt) >= 32
