"""What the lab's faults ask of the retries, in scripted form."""

import pytest

from testbed.dialects import Reply
from tests.clients import say
from tests.texts import ANSWER, GOOD, LOOP, REST, salad

LOOPS = Reply(GOOD + LOOP, hangs=True)
HISTORY = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello! What can I do?"}]


async def test_a_penalty_that_brings_garble_is_lifted(guarded):
    setup = await guarded(LOOPS, Reply(" " + salad(), hangs=True), Reply(REST))
    got = await say("chat", setup.url)
    assert (got.reason, got.note["retries"]) == ("stop", ["repetition penalty", "new seed"])
    assert ["repetition_penalty" in request.body for request in setup.seen] == [False, True, False]


async def test_with_nothing_sent_no_text_from_a_bad_cache_is_kept(guarded):
    setup = await guarded(Reply(GOOD + " " + salad(), hangs=True), Reply(ANSWER), hold="all")
    got = await say("chat", setup.url, history=HISTORY)
    assert (got.content, got.note["retries"], setup.seen[1].prefill) == (ANSWER, ["prefix cache bypassed"], None)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_retry_that_is_suspect_at_the_token_limit_has_not_healed(guarded, stream):
    setup = await guarded(LOOPS, Reply(REST + " 0" * 400, reason="length"))
    got = await say("chat", setup.url, stream=stream)
    assert (got.reason, got.note["action"]) == ("length", "stopped")
    assert REST in got.content and got.content.count(" 0") < 200


async def test_a_retry_that_meets_the_token_limit_is_delivered_but_has_not_healed(guarded):
    setup = await guarded(LOOPS, Reply(REST, reason="length"))
    got = await say("chat", setup.url)
    assert (got.reason, got.note["action"], got.content.endswith(REST)) == ("length", "stopped", True)


@pytest.mark.parametrize(("limit", "kinds"), [(500, ["empty"]), (1, [])])
async def test_a_whole_limit_of_hidden_tokens_is_recorded_and_not_retried(guarded, limit, kinds):
    setup = await guarded(Reply("", reason="length"))
    got = await say("chat", setup.url, max_tokens=limit)
    assert (got.reason, got.note, len(setup.seen)) == ("length", None, 1)
    assert [incident.kind for incident in await setup.incidents()] == kinds
