"""What the guard learns of an engine, and how that shapes a retry."""

import pytest
from aiohttp import web

from rerail.guard.engines.colibri import Colibri
from rerail.guard.engines.server import api_path, server_of
from rerail.guard.engines.sglang import Sglang
from rerail.guard.engines.vllm import Vllm
from rerail.guard.wire import CODECS
from rerail.proxy.server import listening
from testbed.dialects import Reply
from testbed.scripted import Scripted
from tests.clients import say
from tests.texts import ANSWER, CHINESE, GOOD, LOOP, REST, THOUGHT, salad

LOOPS = Reply(GOOD + LOOP)
HISTORY = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello! What can I do?"}]
SYSTEM = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: 1", "Be brief.", "Be kind.")]


def serves(setup, **roots):
    setup.upstream.pages["/v1/models"] = {"data": [{"id": i, "root": r, "owned_by": "vllm"} for i, r in roots.items()]}


def translated(engine, path="/v1/messages", **body):
    request = CODECS[path].request({"model": "m", "messages": [], "input": "Hi"} | body)
    return request.translate(engine.dialect("m")).request.body


async def test_the_checkpoint_behind_an_alias_decides_whether_a_model_can_continue(guarded):
    setup = await guarded(LOOPS, Reply(REST))
    serves(setup, m="openai/gpt-oss-20b")
    await say("chat", setup.url)
    assert not any(request.body.get("continue_final_message") for request in setup.seen)


async def test_a_template_that_closes_the_prefill_is_not_continued(guarded):
    setup = await guarded(LOOPS, Reply(REST))
    setup.upstream.pages |= {"/tokenize": {"tokens": [1]}, "/detokenize": {"prompt": "Hello there<|end|>"}}
    await say("chat", setup.url)
    assert not any(request.body.get("continue_final_message") for request in setup.seen)


async def test_each_served_name_has_its_own_checkpoint(guarded):
    setup = await guarded(Reply(GOOD + "<|end|>\nThanks, now tell me about the ferries."))
    serves(setup, coder="microsoft/Phi-3-mini-4k-instruct", other="Qwen/Qwen3-8B")
    assert (await say("chat", setup.url, model="coder")).content == GOOD
    assert "ferries." in (await say("chat", setup.url, model="other")).content[-9:]


async def test_the_prompt_is_counted_for_a_reply_that_was_cut_before_its_usage(guarded):
    setup = await guarded(LOOPS, mode="stop")
    setup.upstream.pages["/tokenize"] = {"count": 4321}
    assert (await say("chat", setup.url)).usage[0] == 4321


@pytest.mark.parametrize("status", [500, 504])
async def test_an_error_from_the_list_of_models_settles_nothing(guard_for, stack, status):
    upstream, statuses = Scripted(Reply(GOOD), LOOPS, Reply(REST)), [status]

    @web.middleware
    async def fails(request, handler):
        return web.Response(status=status) if statuses and request.method == "GET" else await handler(request)

    upstream.app.middlewares.append(fails)
    setup = await guard_for(await stack.enter_async_context(listening(upstream.app)))
    await say("chat", setup.url)
    assert not await setup.proxy.upstream_is_up()
    statuses.clear()
    await say("chat", setup.url)
    assert upstream.seen[-1].body["continue_final_message"]


@pytest.mark.parametrize(("parser", "continued"), [("qwen3", True), ("minimax-m3", False), ("kimi", False)])
async def test_sglang_gets_think_tags_only_for_a_parser_that_reads_them(guarded, parser, continued):
    setup = await guarded(Reply(GOOD + LOOP, THOUGHT), Reply(REST), posing_as="sglang")
    setup.upstream.pages["/model_info"] = {"model_path": "some/model", "reasoning_parser": parser}
    await say("chat", setup.url)
    assert any(b"</think>" in request.raw for request in setup.seen) == continued


async def test_sglang_is_probed_with_the_requests_own_thinking_switches(guarded):
    setup = await guarded(LOOPS, Reply(REST), posing_as="sglang")
    await say("chat", setup.url, extra={"thinking": {"type": "disabled"}})
    (probe,) = [other for other in setup.upstream.others if other.path == "/v1/tokenize"]
    assert probe.body["thinking"] == {"type": "disabled"}


async def test_an_sglang_that_ignores_the_repetition_penalty_gets_another(guarded):
    setup = await guarded(LOOPS, Reply(REST), posing_as="sglang")
    setup.upstream.pages["/server_info"] = {"version": "0.5.9"}
    await say("chat", setup.url)
    assert "repetition_penalty" not in setup.seen[1].body and setup.seen[1].body["frequency_penalty"]


async def test_an_sglang_without_salts_on_messages_gets_later_turns_through_chat(guarded):
    def engine(request):
        salted = "cache_salt" in request.body and request.path != "/v1/messages"
        return Reply("先修改启动脚本。") if salted else Reply(CHINESE + salad())

    setup = await guarded(engine, posing_as="sglang")
    setup.upstream.pages["/server_info"] = {"version": "0.5.23"}
    await say("messages", setup.url, history=HISTORY)
    got = await say("messages", setup.url, history=HISTORY * 2)
    assert (got.content, got.reason, got.note, len(setup.seen)) == ("先修改启动脚本。", "stop", None, 3)


async def test_sglangs_own_ollama_route_is_retried_through_chat(guarded):
    setup = await guarded(LOOPS, Reply(ANSWER), posing_as="sglang")
    await say("api_chat", setup.url)
    assert setup.seen[1].path == "/v1/chat/completions" and setup.seen[1].body["repetition_penalty"]


async def test_sglangs_generate_route_is_retried_without_a_chat_template(guarded):
    setup = await guarded(LOOPS, Reply(REST), posing_as="sglang")
    prompt = "<|user|>Describe the harbour.<|assistant|>"
    got = await say("api_generate", setup.url, prompt, max_tokens=None, extra={"system": "Be brief."})
    first, retry = setup.seen
    assert (first.body["system"], first.body["prompt"], first.body.get("raw")) == ("Be brief.", prompt, None)
    assert retry.path == "/v1/completions" and retry.body["prompt"].startswith(f"Be brief.\n\n{prompt}{GOOD}".strip())
    assert retry.body["max_tokens"] == 2048 and got.note["action"] == "healed"


def test_each_engine_joins_system_blocks_as_it_does_itself():
    assert translated(Vllm(), system=SYSTEM)["messages"][0]["content"] == "Be brief.Be kind."
    assert translated(Sglang(), system=SYSTEM)["messages"][0]["content"].endswith("1\nBe brief.\nBe kind.")


@pytest.mark.parametrize(
    ("engine", "asked", "fields"),
    [
        (Vllm(), {"thinking": {"type": "enabled", "budget_tokens": 99}}, {"thinking_token_budget": 99}),
        (Vllm(), {"thinking": {"type": "between_tools"}}, {"reasoning_effort": "none"}),
        (Vllm({"m": "openai/gpt-oss-20b"}), {"thinking": {"type": "disabled"}}, {"reasoning_effort": "low"}),
        (Vllm(), {"output_config": {"effort": "xhigh"}}, {"reasoning_effort": "xhigh"}),
        (Sglang(), {"output_config": {"effort": "xhigh"}}, {"reasoning_effort": "max"}),
        (Colibri(), {"thinking": {"type": "enabled"}}, {"enable_thinking": True}),
    ],
)
def test_each_engine_gets_thinking_in_its_own_fields(engine, asked, fields):
    assert translated(engine, **asked) == {"model": "m", "messages": []} | fields


def test_deferred_and_strict_tools_stay_so():
    tool = {"name": "read", "input_schema": {}, "strict": True, "defer_loading": True}
    found = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "read"}]}
    chat = translated(Vllm(), tools=[tool], messages=[{"role": "user", "content": [found]}])
    assert chat["tools"][0]["defer_loading"] and chat["tools"][0]["function"]["strict"]
    assert chat["messages"][0]["content"] == [{"type": "tool_reference", "name": "read"}]


@pytest.mark.parametrize(("engine", "name"), [(Vllm(), "files__read"), (Sglang(), "files.read")])
def test_a_tool_in_a_namespace_has_the_engines_name_for_it(engine, name):
    tools = [{"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]}]
    chat = translated(engine, "/v1/responses", tools=tools, thinking_token_budget=9)
    assert (chat["tools"][0]["function"]["name"], chat["thinking_token_budget"]) == (name, 9)


@pytest.mark.parametrize(
    ("url", "api", "models"),
    [
        ("http://h/v1/messages?beta=true", "/v1/messages", "http://h/v1/models?beta=true"),
        ("http://h/v1beta/openai/chat/completions", "/v1/chat/completions", "http://h/v1beta/openai/models"),
        ("/team/api/chat", "/api/chat", "/team/v1/models"),
        ("http://h/api/v1/completions", "/v1/completions", "http://h/api/v1/models"),
    ],
)
def test_an_api_is_known_by_the_end_of_its_path(url, api, models):
    server = server_of(url, [])
    assert (api_path(url), server.url(api), server.url("/v1/models")) == (api, url, models)


def test_other_paths_are_no_api():
    paths = ["/v1/threads/1/messages", "/v1/messages/count_tokens", "/v1/responses/1", "/x?next=/v1/messages"]
    assert not any(map(api_path, paths))
