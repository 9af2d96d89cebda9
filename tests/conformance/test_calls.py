"""Stuck agents, calls left as text and calls that break their schema, through every driver."""

import json

import pytest

from testbed.dialects import Reply
from tests.clients import WEATHER, say
from tests.guard.calls.support import TURNS
from tests.texts import ANSWER, GOOD, LOOP, THOUGHT

PARIS, ROME = ("get_weather", '{"city": "Paris"}'), ("get_weather", '{"city": "Rome"}')
BROKEN = ("get_weather", '{"town": "Paris"}')
JSON = '{"name": "get_weather", "arguments": {"city": "Paris"}}'
MARKUP = f"<tool_call>\n{JSON}\n</tool_call>"
LOOK = "Let me look."

every_api = pytest.mark.parametrize("api", TURNS)
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
in_the_proxy = pytest.mark.parametrize("driver", ["proxy"])  # the drivers share all that these tests reach


def stuck(api="chat", repeats=3):
    """The details of a request whose agent has had the same result that many times."""
    turns = [message for number in range(repeats) for message in TURNS[api]("No such city.", *PARIS, f"c{number}")]
    return {"tools": WEATHER, "history": [{"role": "user", "content": "Go."}, *turns], "prompt": "<todo></todo>"}


async def kinds(setup):
    return [(incident.kind, incident.action) for incident in await setup.incidents()]


async def test_every_driver_mends_all_three(guarded):
    replies = Reply(MARKUP), Reply(calls=[PARIS]), Reply(calls=[ROME]), Reply(calls=[BROKEN]), Reply(calls=[PARIS])
    setup = await guarded(*replies)
    assert (await say("chat", setup.url, tools=WEATHER)).calls == [PARIS]
    assert (await say("chat", setup.url, **stuck())).calls == [ROME]
    assert (await say("chat", setup.url, tools=WEATHER, stream=False)).calls == [PARIS]
    assert await kinds(setup) == [("leak", "healed"), ("repeated-call", "healed"), ("invalid-call", "healed")]


@in_the_proxy
@every_api
@both_ways
async def test_a_call_left_as_text_becomes_real_with_no_retry(guarded, api, stream):
    setup = await guarded(Reply(f"{LOOK}\n{MARKUP}", THOUGHT), Reply(JSON), Reply(reasoning=f"{THOUGHT}\n{MARKUP}"))
    for content, reasoning in ((LOOK, THOUGHT), ("", ""), ("", THOUGHT)):
        got = await say(api, setup.url, stream=stream, tools=WEATHER)
        assert (got.content.strip(), got.reasoning.strip()) == (content, reasoning.strip())
        assert (got.calls, got.reason, got.note["action"], got.note["retries"]) == ([PARIS], "tool_calls", "healed", [])
    assert len(setup.seen) == 3


@in_the_proxy
@both_ways
async def test_a_call_is_recovered_before_the_result_that_the_model_invents(guarded, stream):
    setup = await guarded(Reply(f"{LOOK}\n{MARKUP}\n<tool_response>\nIt is sunny.\n</tool_response>\n{GOOD}"))
    got = await say("chat", setup.url, stream=stream, tools=WEATHER)
    assert (got.content.strip(), got.calls, got.reason, got.note["kind"]) == (LOOK, [PARIS], "tool_calls", "runaway")


@in_the_proxy
@both_ways
async def test_a_call_that_is_only_shown_or_not_allowed_stays_text(guarded, stream):
    shown = f"It reads:\n{MARKUP}\nTell me if you approve."
    setup = await guarded(Reply(shown), Reply(MARKUP), Reply(MARKUP), Reply(MARKUP, reason="length"))
    only_show = {"prompt": "Do not run anything. Only show me the text."}
    for text, details in ((shown, {}), (MARKUP, only_show), (MARKUP, {"extra": {"tool_choice": "none"}}), (MARKUP, {})):
        got = await say("chat", setup.url, stream=stream, tools=WEATHER, **details)
        assert (got.content, got.calls, got.note) == (text, [], None)
    assert len(setup.seen) == 4


@in_the_proxy
@every_api
@both_ways
async def test_a_stuck_agent_gets_a_note_that_its_client_never_sees(guarded, api, stream):
    setup = await guarded(Reply(LOOK, calls=[PARIS]), Reply(LOOK, calls=[ROME]))
    got = await say(api, setup.url, stream=stream, **stuck(api))
    assert (got.content, got.calls, got.reason) == (LOOK, [ROME], "tool_calls")
    assert (got.note["kind"], got.note["action"]) == ("repeated-call", "healed")
    first, retry = (request.body for request in setup.seen)
    *before, held, note = retry["messages"]
    assert (held["content"], note["role"]) == (LOOK, "tool") and "No such city." in note["content"]
    assert "tool_choice" not in retry and (before == first["messages"] if api.endswith("chat") else len(before) == 8)


@in_the_proxy
@both_ways
@pytest.mark.parametrize(
    "second",
    [
        Reply("Again.", calls=[PARIS]),
        Reply(GOOD + LOOP),
        Reply(GOOD, dies="reset"),
        Reply("no", status=400),
        Reply(),
        Reply("This call was not run. You have"),
    ],
    ids=["insists", "loops", "dies", "refused", "empty", "recites"],
)
async def test_if_the_retry_is_no_better_the_first_reply_goes_out_as_it_came(guarded, post, stream, second):
    first = Reply(LOOK, calls=[PARIS])
    setup = await guarded(first, first, second, posing_as="openai")
    asked = {"messages": stuck()["history"], "stream": stream}
    direct, through_guard = [(await post(url, **asked))[2] for url in (setup.direct, setup.url)]
    assert through_guard == direct and len(setup.seen) == 3
    assert await kinds(setup) == [("repeated-call", "observed")]


@in_the_proxy
async def test_an_answer_in_words_follows_the_text_that_was_sent_on_any_engine(guarded):
    setup = await guarded(Reply(LOOK, calls=[PARIS], pause=0.005), Reply(ANSWER, THOUGHT), posing_as="openai")
    got = await say("chat", setup.url, **stuck())
    assert (got.content, got.reasoning, got.calls, got.reason) == (f"{LOOK}\n\n{ANSWER}", "", [], "stop")


@in_the_proxy
@every_api
@both_ways
async def test_the_users_limit_ends_the_turn_with_a_sentence(guarded, api, stream):
    setup = await guarded(Reply(LOOK, calls=[PARIS]), Reply(MARKUP), max_repeats=4)
    for opening in (f"{LOOK}\n\nI stopped", "I stopped"):
        got = await say(api, setup.url, stream=stream, **stuck(api, 4))
        assert got.content.startswith(opening) and "get_weather 4 times" in got.content
        assert (got.calls, got.reason, got.note["action"]) == ([], "stop", "stopped")
    assert len(setup.seen) == 2


@in_the_proxy
async def test_a_recovered_call_may_be_stuck_too(guarded):
    setup = await guarded(Reply(MARKUP), Reply(MARKUP.replace("Paris", "Rome")), Reply(MARKUP))
    for call in (ROME, PARIS):
        got = await say("chat", setup.url, **stuck())
        assert (got.content, got.calls) == ("", [call])


@in_the_proxy
@both_ways
@pytest.mark.parametrize(
    ("first", "told"),
    [
        (Reply(calls=[ROME, BROKEN]), "'city' is a required property"),
        (Reply(calls=[("weather", "{}")]), "the tools are get_weather"),
        (Reply(calls=[("get_weather", '{"city": "Paris"')]), "not a JSON object"),
        (Reply(MARKUP.replace("}}", "}")), "could not be read"),
    ],
)
async def test_a_broken_call_is_generated_again_or_else_goes_out(guarded, stream, first, told):
    setup = await guarded(first, Reply(calls=[PARIS]), first, Reply("Sorry."))
    got = await say("chat", setup.url, stream=stream, tools=WEATHER)
    assert (got.content, got.calls) == ("", [PARIS])
    _, held, *_, note = setup.seen[1].body["messages"]
    assert told in note["content"] and isinstance(json.loads(held["tool_calls"][0]["function"]["arguments"]), dict)
    got = await say("chat", setup.url, stream=stream, tools=WEATHER)
    assert (got.content, got.calls, got.note, len(setup.seen)) == (first.content, first.calls, None, 4)


@in_the_proxy
@pytest.mark.parametrize("options", [{"mode": "observe", "max_repeats": 3}, {"mode": "stop"}], ids=["observe", "stop"])
async def test_the_other_modes_only_record(guarded, options):
    replies = Reply(JSON), Reply(calls=[PARIS]), Reply(calls=[BROKEN])
    setup = await guarded(*replies, **options)
    for reply, details in zip(replies, ({"tools": WEATHER}, stuck(), {"tools": WEATHER}), strict=True):
        got = await say("chat", setup.url, **details)
        assert (got.content, got.calls, got.note) == (reply.content, reply.calls, None)
    assert await kinds(setup) == [("leak", "observed"), ("repeated-call", "observed"), ("invalid-call", "observed")]


@in_the_proxy
@pytest.mark.parametrize(("reply", "is_read"), [(Reply(ANSWER), False), (Reply(calls=[ROME]), True)])
async def test_only_a_reply_with_a_call_has_its_history_decoded(guarded, reply, is_read):
    setup = await guarded(reply)
    await say("chat", setup.url, **stuck())
    (outcome,) = await setup.outcomes()
    assert not outcome.incidents and ("original" in vars(outcome.request)) == is_read
