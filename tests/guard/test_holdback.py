"""When text goes out, on a clock that the test turns."""

from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.guard.healing import Guard, Policy
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Call, End, Finish, Frame, Ping, Text
from testbed.dialects import Reply
from tests.texts import CYCLE, GOOD, LOOP, REST, THOUGHT


class Stream:
    def __init__(self, **policy):
        body = {"messages": [{"role": "user", "content": "Tell me."}], "stream": True}
        self.guard = Guard(CODECS["/v1/chat/completions"].request(body), Policy(**policy))
        self.now, self.out = 0, []

    def receive(self, *events, after=0.001):
        self.now += after
        self.out += self.guard.receive([Frame(b"raw", [event]) for event in events], self.now)

    def say(self, text, channel="content", every=0.001):
        for delta in Reply().deltas(text):
            if self.guard.reading:
                self.receive(Text(delta, channel), after=every)

    def wait(self, seconds):
        self.now += seconds
        self.out += self.guard.tick(self.now)

    def close(self):
        self.out += self.guard.close(self.now, None)

    def text(self, channel="content"):
        events = [event for item in self.out for event in (item.events if isinstance(item, Frame) else [item])]
        return "".join(event.text for event in events if isinstance(event, Text) and event.channel == channel)


def test_the_opening_goes_out_with_its_first_letter():
    stream = Stream()
    stream.say("## ")
    assert stream.text() == ""
    stream.receive(Text("Tides"))
    assert stream.text() == "## Tides"


def test_the_lag_builds_up_to_400_characters_and_is_flushed_at_the_end():
    stream, said, lags = Stream(), "", []
    for delta in Reply().deltas(GOOD + " " + THOUGHT):
        stream.receive(Text(delta))
        said += delta
        lags.append(len(said) - len(stream.text()))
    assert lags[0] == 0 and lags[20] < 100 and 390 <= max(lags) <= 410
    stream.receive(End("stop"))
    assert stream.text() == said and all(isinstance(item, Frame) for item in stream.out)


def test_no_trusted_text_waits_for_two_seconds():
    stream = Stream()
    stream.say(GOOD)
    stream.wait(1.9)
    assert stream.text() == GOOD


def test_the_answer_does_not_wait_behind_the_reasoning():
    stream = Stream()
    stream.say(THOUGHT, "reasoning")
    stream.receive(Text("Nine"))
    assert (stream.text("reasoning"), stream.text()) == (THOUGHT, "Nine")


def test_a_possible_marker_waits_until_it_is_settled():
    stream = Stream()
    stream.receive(Text("Use"), Text(" <|us"))
    stream.wait(5)
    assert stream.text() == "Use"
    stream.receive(Text(" or them."))
    stream.wait(5)
    assert stream.text() == "Use <|us or them."


def test_hold_all_sends_nothing_before_the_end():
    stream = Stream(hold_all=True)
    stream.say(GOOD)
    stream.wait(11)
    assert stream.out == [Ping()]
    stream.receive(End("stop"))
    assert stream.text() == GOOD


def test_a_call_is_held_with_pings_and_let_go_before_the_client_hangs_up():
    stream = Stream()
    stream.receive(Call("1", "write"), Text('{"text": "', "tool_args"))
    for _ in range(20):
        stream.wait(11)
    assert stream.out == [Ping()] * 20
    stream.wait(30)
    assert stream.text("tool_args") == '{"text": "'
    stream.say(LOOP, "tool_args")
    stream.close()
    assert stream.guard.retry is None and stream.out[-2] == End("length")


def test_a_reply_that_is_only_suspect_at_its_limit_is_released_and_recorded():
    stream, text = Stream(), "The grid is:\n" + "0, 0, 0, 0, 0, 0, 0, 0,\n" * 30
    stream.say(text)
    stream.receive(End("length"))
    stream.close()
    assert stream.text() == text
    assert [(incident.failure.kind, incident.action) for incident in stream.guard.incidents()] == [
        ("suspect", "observed")
    ]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(good=st.integers(1, len(GOOD)), size=st.integers(1, 200), every=st.sampled_from([0.001, 0.02, 0.5]))
def test_what_was_sent_is_a_prefix_of_the_prefill_and_that_of_the_reply(good, size, every):
    stream, text = Stream(), GOOD[:good] + LOOP
    for start in range(0, len(text), size):
        if stream.guard.reading:
            stream.receive(Text(text[start : start + size]), after=every)
    stream.close()
    sent, kept = stream.text(), stream.guard.retry.keep.content
    assert kept.startswith(sent) and text.startswith(kept)
    assert len(kept) <= good + len(CYCLE) + 400
    stream.say(REST)
    stream.receive(End("stop"))
    stream.close()
    assert stream.text() == kept + REST and isinstance(stream.out[-1], Finish)
