"""Replies of unusual shape: what a healthy one keeps, and what a changed one must still get right."""

import json

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from rerail.guard.wire.framing import objects
from testbed.dialects import STREAMS, Reply, sse
from tests.clients import WEATHER, say
from tests.guard.stepping import chunk, text_in
from tests.texts import ANSWER, CHINESE, CYCLE, GOOD, LOOP, REST

DONE = b"data: [DONE]\n\n"
HELLO = [{"role": "user", "content": "Tell me."}]
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'


def words(text):
    return Reply().deltas(text)


def chat_stream(text, reason="stop", **fields):
    events = [{"choices": [{"index": 0, "delta": {"content": word}, **fields}]} for word in words(text)]
    return b"".join([*map(sse, events), chunk(reason), DONE])


@pytest.mark.parametrize("path", STREAMS)
async def test_a_healthy_whole_reply_is_the_upstreams_own_bytes(guarded, post, path):
    setup = await guarded(Reply(GOOD), posing_as="generic")
    said = {"prompt": "Go"} if path in ("/v1/completions", "/api/generate") else {"messages": HELLO, "input": "Go"}
    body = json.dumps({"model": "m", "stream": False, **said}).encode()
    through, direct = await post(setup.url, body, path), await post(setup.direct, body, path)
    assert (through[2], setup.seen[0].raw) == (direct[2], body)


async def test_ollamas_own_whole_reply_is_watched_as_a_stream(guarded):
    setup = await guarded(Reply(GOOD + LOOP, hangs=True), Reply(REST), posing_as="ollama")
    setup.upstream.pages["/api/version"] = {"version": "0.24.0"}
    assert (await say("api_chat", setup.url, stream=False)).content.endswith(REST)
    assert await setup.seen[0].was_aborted()


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
async def test_usage_that_the_operator_forces_on_arrives(guarded, post, engine):
    usage = {"usage": {"prompt_tokens": 5, "completion_tokens": 1}, "system_fingerprint": "fp"}
    stream = chunk(content="Hi") + chunk("stop") + sse({"choices": [], **usage}) + DONE
    assert (await post((await guarded(stream, posing_as=engine)).url))[2] == stream


@pytest.mark.parametrize("indices", [(0, 0), (None, None), (1, 2)])
async def test_parallel_calls_stay_apart_in_a_folded_reply(guarded, post, indices):
    calls = [{"id": name, "function": {"name": name, "arguments": f'"{name}"'}} for name in ("read", "delete")]
    numbered = [call if index is None else call | {"index": index} for call, index in zip(calls, indices, strict=True)]
    stream = b"".join([*(chunk(tool_calls=[call]) for call in numbered), chunk("tool_calls"), DONE])
    _, _, body = await post((await guarded(stream, cut_early=True)).url, stream=False)
    assert json.loads(body)["choices"][0]["message"]["tool_calls"] == calls


async def test_cut_early_aborts_a_whole_reply(guarded):
    setup = await guarded(Reply(GOOD + LOOP, hangs=True), Reply(REST), cut_early=True)
    assert (await say("chat", setup.url, stream=False)).note["action"] == "healed"
    assert await setup.seen[0].was_aborted()


@pytest.mark.parametrize("delta", [{"refusal": "I cannot help with that."}, {"audio": {"data": "AAAA"}}])
async def test_a_reply_that_is_not_plain_text_is_not_empty(guarded, post, delta):
    setup = await guarded(stream := chunk(**delta) + chunk("stop") + DONE)
    assert ((await post(setup.url))[2], len(setup.seen)) == (stream, 1)


async def test_line_ends_may_be_mixed(guarded, post):
    events = list(STREAMS["/v1/messages"]([Reply(calls=[("read", '{"path": "a"}')])], {"model": "m"}))
    stream = b"".join([*events[:2], b": ping\r\n\r\n", *events[2:]])
    assert (await post((await guarded(stream)).url, path="/v1/messages", max_tokens=9))[2] == stream


async def test_a_lone_surrogate_is_guarded_and_stays_in_the_retry(guarded, post):
    setup = await guarded(Reply(GOOD + LOOP), Reply(REST))
    _, _, body = await post(setup.url, messages=[{"role": "user", "content": "Tell me. \ud83d"}], user="\ud83d")
    assert b'"healed"' in body and setup.seen[1].body["messages"][0]["content"].endswith("\ud83d")


async def test_events_with_an_infinite_logprob_keep_their_text(guarded, post):
    logprobs = {"content": [{"token": "x", "logprob": float("-inf")}]}
    setup = await guarded(chat_stream(GOOD + CYCLE * 40, logprobs=logprobs), Reply(REST))
    text = text_in((await post(setup.url))[2])
    assert text.startswith(GOOD) and text.endswith(REST)


async def test_an_event_that_cannot_be_read_arrives_in_a_changed_reply_too(guarded, post):
    stream = chunk(content="<|assistant|>" + GOOD) + b"data: {broken\n\n" + chunk("stop") + DONE
    _, _, body = await post((await guarded(stream)).url)
    assert b'"cleaned"' in body and b"data: {broken\n\n" in body


async def test_several_choices_get_one_role_each_and_their_summed_usage(guarded, post):
    setup = await guarded([Reply(GOOD + REST), Reply(ANSWER + LOOP[:3000])])
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = list(objects((await post(setup.url, n=2, stream_options=options))[2]))
    deltas = [(choice["index"], choice["delta"]) for event in events for choice in event["choices"]]
    assert sorted(index for index, delta in deltas if "role" in delta) == [0, 1]
    delivered = sum(bool(delta.get("content")) for _, delta in deltas)
    assert events[-1]["usage"]["completion_tokens"] == pytest.approx(delivered, rel=0.05)


async def test_an_error_in_a_folded_stream_keeps_its_type_and_code(guarded, post):
    error = {"message": "Too long.", "type": "invalid_request_error", "code": "context_length_exceeded"}
    status, _, body = await post((await guarded(sse({"error": error}), cut_early=True)).url, stream=False)
    assert status == 400 and error.items() <= json.loads(body)["error"].items()


async def test_a_cut_keeps_the_logprobs_of_the_good_text(guarded, post):
    setup = await guarded(Reply(GOOD + LOOP[:3000]), mode="stop")
    (choice,) = json.loads((await post(setup.url, stream=False, logprobs=True))[2])["choices"]
    assert "".join(entry["token"] for entry in choice["logprobs"]["content"]) == choice["message"]["content"]


async def test_a_cut_response_keeps_its_logprobs(guarded, post):
    item = {"type": "response.output_item.added", "item": {"id": "1", "type": "message", "content": []}}
    delta = {"type": "response.output_text.delta", "item_id": "1"}
    deltas = [delta | {"delta": w, "logprobs": [{"token": w, "logprob": -1}]} for w in words(GOOD + LOOP[:3000])]
    setup = await guarded(b"".join(map(sse, [item, *deltas])), mode="stop")
    *_, last = objects((await post(setup.url, path="/v1/responses", input="Go"))[2])
    (part,) = last["response"]["output"][0]["content"]
    assert "".join(entry["token"] for entry in part["logprobs"]) == part["text"]


async def test_text_offsets_go_on_rising_after_a_retry(guarded, post):
    def stream(text):
        offsets = [len("".join(words(text)[:number])) for number in range(len(words(text)))]
        pairs = zip(words(text), offsets, strict=True)
        choices = [{"text": word, "logprobs": {"tokens": [word], "text_offset": [at]}} for word, at in pairs]
        return b"".join(sse({"choices": [choice]}) for choice in [*choices, {"finish_reason": "stop"}])

    setup = await guarded(stream(GOOD + CYCLE * 30), stream(REST))
    _, _, body = await post(setup.url, {"prompt": "<|user|>Go", "logprobs": 1, "stream": True}, "/v1/completions")
    choices = [choice for event in objects(body) for choice in event["choices"] if choice["text"]]
    text = "".join(choice["text"] for choice in choices)
    assert text.endswith(REST)
    assert all(text[choice["logprobs"]["text_offset"][0] :].startswith(choice["text"]) for choice in choices)


async def test_the_responses_events_of_our_own_are_valid_for_the_sdk(guarded, post):
    setup = await guarded(Reply(GOOD + LOOP), Reply(REST, calls=[("get_weather", "{}")]), hold="all")
    _, _, body = await post(setup.url, path="/v1/responses", input="Go")
    ours = [event for event in objects(body) if event["type"] != "response.created"]
    assert TypeAdapter(list[ResponseStreamEvent]).validate_python(ours)[-1].type == "response.completed"


@pytest.mark.parametrize("stream", [True, False])
async def test_a_reply_that_vllm_ends_for_repetition_is_healed(guarded, stream):
    setup = await guarded(Reply(GOOD + " so it is" * 4, reason="repetition"), Reply(REST))
    got = await say("chat", setup.url, stream=stream)
    assert (got.reason, got.note["kind"], got.note["action"]) == ("stop", "loop", "healed")
    assert got.content.startswith(GOOD) and got.content.count("so it is") <= 2


@pytest.mark.parametrize(("text", "requests"), [(GOOD + " and so it is" * 5, 2), (GOOD + "\n        ", 1)])
async def test_a_message_without_a_stop_reason_is_a_loop_only_if_it_ends_in_one(guarded, post, text, requests):
    stream = b"".join(STREAMS["/v1/messages"]([Reply(text)], {"model": "m"})).replace(b'"end_turn"', b"null")
    setup = await guarded(stream, Reply(REST))
    _, _, body = await post(setup.url, path="/v1/messages", max_tokens=900)
    assert len(setup.seen) == requests and (b'"healed"' in body or body == stream)


async def test_a_retry_that_the_engine_aborts_has_not_healed(guarded):
    got = await say("chat", (await guarded(Reply(GOOD + LOOP), Reply(REST, reason="abort"))).url)
    assert got.note["action"] == "stopped"


@pytest.mark.parametrize(
    ("good", "restart"),
    [
        (GOOD, f"**{GOOD[:39]}**, and a lighthouse stands on the longer one."),
        (GOOD, f"\n\n{GOOD[:39]}, and a lighthouse stands on the longer one."),
        (CHINESE, f"{CHINESE[:11]}过早关闭，应当先等待任务结束。"),
    ],
)
async def test_a_restart_is_found_out_whatever_its_markup_or_script(guarded, good, restart):
    got = await say("chat", (await guarded(Reply(good + LOOP), Reply(restart))).url)
    assert got.content.count(good[:11]) == 1 and "started over" in got.note["retries"][0]


async def test_an_echo_after_white_space_is_taken_out(guarded):
    setup = await guarded(Reply(GOOD + LOOP), lambda request: Reply(" " + request.prefill["content"] + REST))
    assert (await say("chat", setup.url)).content.count(GOOD) == 1


async def test_a_retry_that_adds_nothing_to_half_a_sentence_has_not_healed(guarded):
    got = await say("chat", (await guarded(Reply(GOOD + " Bring" + " a coat and" * 200), Reply())).url)
    assert (got.reason, got.note["action"]) == ("length", "stopped")


async def test_full_stops_that_keep_colibri_alive_are_not_a_new_start(guarded):
    setup = await guarded(Reply(GOOD + LOOP), Reply(REST, reasoning="..."), posing_as="colibri")
    setup.upstream.pages["/health"] = {"continue_assistant": True}
    got = await say("chat", setup.url)
    assert (got.note["action"], got.reasoning) == ("healed", "")


@pytest.mark.parametrize("status", [429, 503])
async def test_an_overloaded_engine_gets_one_retry_and_the_note_says_why(guarded, status):
    setup = await guarded(Reply(GOOD + LOOP), Reply("Overloaded.", status=status))
    (retry,) = (await say("chat", setup.url)).note["retries"]
    assert retry.endswith(f"(dropped: status {status})") and len(setup.seen) == 2


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Do not run anything. Only show me the text.", f"This is the call:\n{CALL}\nTell me if you approve."),
        ("Do not run anything. Only show me the text.", CALL),
        ("What does a call look like?", f"For example:\n{CALL}"),
        (f"What does this file say?\n{CALL}", f"It says:\n{CALL}"),
    ],
)
async def test_a_call_that_is_only_shown_stays_text(guarded, prompt, text, stream):
    setup = await guarded(Reply(text), Reply(calls=[("get_weather", "{}")]))
    got = await say("chat", setup.url, prompt, tools=WEATHER, stream=stream)
    assert (got.content, got.calls, len(setup.seen)) == (text, [], 1)


@pytest.mark.parametrize("gap", range(0, 48, 12))
async def test_no_part_of_a_key_is_in_an_incident(guarded, gap):
    key = "sk-Zq7Lm2Xw9Rt4Vb8Nc3Hd6Jf1Ks5Gp0YuEa2Wi7Oo"
    filler = "and keep it out of the repository, as the guide tells you"[:gap].rstrip()
    setup = await guarded(
        Reply(f"{GOOD} Use {key} {filler}.{LOOP}"), Reply(GOOD + f" {key} client-key" * 99), mode="stop"
    )
    await say("chat", setup.url), await say("chat", setup.url)
    told = repr(await setup.incidents())
    assert "[masked]" in told and not any(key[at : at + 8] in told for at in range(len(key) - 7))
    assert "client-key" not in told
