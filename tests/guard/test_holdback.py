"""When text goes out, on a clock that the test turns."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.guard.protocol import Data, Ended
from rerail.guard.wire.events import Fail
from testbed.dialects import STREAMS, Reply
from tests.guard.stepping import Stepper, chunk, request
from tests.texts import CHINESE, CYCLE, GOOD, LOOP, REST, THOUGHT, salad

CALL = {"tool_calls": [{"index": 0, "id": "1", "function": {"name": "write", "arguments": '{"text": "'}}]}


def test_the_opening_goes_out_with_its_first_letter():
    stream = Stepper()
    stream.say("## ")
    assert stream.text() == ""
    stream.delta(content="Tides")
    assert stream.text() == "## Tides"


def test_new_text_stays_only_a_little_behind_and_is_flushed_at_the_end():
    stream, said, lags = Stepper(), "", []
    for delta in Reply().deltas(GOOD + " " + THOUGHT):
        stream.delta(content=delta)
        said += delta
        lags.append(len(said) - len(stream.text()))
    assert lags[0] == 0 and all(lag < 30 + number for number, lag in enumerate(lags)) and max(lags) < 110
    stream.end("stop")
    assert stream.text() == said and stream.written == stream.received


def test_a_repeat_is_held_from_its_first_word_and_released_evenly_once_the_text_moves_on():
    stream = Stepper()
    stream.say(GOOD[:300] + CYCLE * 2)
    stream.wait(1)
    assert GOOD[:300] + CYCLE[:-20] <= stream.text() <= GOOD[:300] + CYCLE
    sent = [len(stream.text())]
    for delta in Reply().deltas(REST + " " + THOUGHT):
        stream.delta(content=delta)
        sent.append(len(stream.text()))
    assert sent[-1] > 500 and max(after - before for before, after in pairwise(sent)) < 45


@pytest.mark.parametrize("lag", [0, 3])
def test_lag_is_the_longest_wait_for_all_but_half_a_marker(lag):
    stream = Stepper(lag=lag)
    stream.say(GOOD + CYCLE * 3)
    stream.delta(content=" <|us")
    stream.wait(lag)
    assert stream.text() == GOOD + CYCLE * 3


def test_a_third_script_is_held_until_the_detector_has_seen_it():
    stream = Stepper(mode="stop")
    stream.say(CHINESE + salad(2000))
    assert len(CHINESE) - 100 < len(stream.text()) < len(CHINESE) + 10


def test_trusted_text_goes_out_when_the_engine_pauses():
    stream = Stepper()
    stream.say(GOOD)
    stream.wait(0.6)
    assert stream.text() == GOOD


def test_the_answer_does_not_wait_behind_the_reasoning():
    stream = Stepper()
    stream.say(THOUGHT, "reasoning")
    stream.delta(content="Nine")
    assert (stream.text("reasoning"), stream.text()) == (THOUGHT, "Nine")


def test_a_possible_marker_waits_until_it_is_settled():
    stream = Stepper()
    stream.delta(content="Use")
    stream.delta(content=" <|us")
    stream.wait(5)
    assert stream.text() == "Use"
    stream.delta(content=" or them.")
    stream.wait(5)
    assert stream.text() == "Use <|us or them."


def test_hold_all_sends_nothing_before_the_end():
    stream = Stepper(hold="all")
    stream.say(GOOD)
    stream.wait(11)
    assert stream.written == b": keep-alive\n\n"
    stream.end("stop")
    assert stream.text() == GOOD


@pytest.mark.parametrize("ending", ["loops", "dies"])
def test_half_a_call_never_goes_out_however_long_it_took(ending):
    stream = Stepper()
    stream.delta(**CALL)
    for _ in range(40):
        stream.wait(11)
    assert stream.written == b": keep-alive\n\n" * 40
    if ending == "loops":
        stream.delta(tool_calls=[{"index": 0, "function": {"arguments": LOOP}}])
        assert len(stream.sent) == 2  # and it is still retried
    else:
        stream.handle(Ended(Fail("It broke.")))
    assert b"write" not in stream.written


def test_other_text_goes_out_before_the_client_hangs_up():
    stream = Stepper(hold="all")
    stream.say(GOOD)
    stream.wait(241)
    assert stream.text() == GOOD


def test_a_reply_that_is_only_suspect_at_its_limit_is_released_and_recorded():
    stream, text = Stepper(), "The grid is:\n" + "0, 0, 0, 0, 0, 0, 0, 0,\n" * 30
    stream.say(text)
    stream.end("length")
    assert stream.text() == text
    assert [(incident.kind, incident.action) for incident in stream.exchange.outcome().incidents] == [
        ("suspect", "observed")
    ]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    good=st.integers(1, len(GOOD)),
    size=st.integers(1, 200),
    every=st.sampled_from([0.001, 0.02, 0.5]),
    lag=st.sampled_from([0, 30]),
)
def test_the_prefill_has_no_copies_of_the_loop_but_ends_as_the_sent_text_does(good, size, every, lag):
    stream, text = Stepper(lag=lag), GOOD[:good] + LOOP
    for start in range(0, len(text), size):
        if len(stream.sent) == 1:
            stream.delta(content=text[start : start + size], after=every)
    sent, prefill = stream.text(), json.loads(stream.sent[1].body)["messages"][-1]["content"]
    assert text.startswith(prefill) and len(prefill) <= good + 2 * len(CYCLE)
    stream.say(REST)
    stream.end("stop")
    kept = stream.text().removesuffix(REST.lstrip()).rstrip()
    assert stream.text().startswith(sent) and text.startswith(kept) and kept.endswith(prefill[-20:])
    assert b'"healed"' in stream.written


def test_the_first_word_does_not_wait_although_its_chunk_has_more():
    stream = Stepper()
    stream.handle(Data(chunk(content="Opening") + chunk(content=" words")))
    assert stream.text() == "Opening"


@pytest.mark.parametrize("path", STREAMS)
def test_the_first_word_does_not_wait_on_any_api(path):
    fields = {"prompt": "Tell me."} if path in ("/v1/completions", "/api/generate") else {}
    stream = Stepper(request(f"http://engine{path}", input="Tell me.", **fields))
    for event in STREAMS[path]([Reply("Opening words of a reply.")], {"model": "m"} | fields):
        stream.handle(Data(event))
        if b"Opening" in event:
            break
    assert b"Opening" in stream.written
