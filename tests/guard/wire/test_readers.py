import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import End, Text
from testbed.dialects import STREAMS, Reply

seeded = settings(derandomize=True, max_examples=25, deadline=None)
FIELDS = [
    "choices",
    "delta",
    "content",
    "text",
    "type",
    "index",
    "message",
    "item",
    "response",
    "usage",
    "error",
    "tool_calls",
    "function",
    "done",
]
TYPES = [
    "content_block_start",
    "content_block_delta",
    "message_delta",
    "response.output_item.done",
    "response.completed",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.sampled_from(TYPES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
    max_leaves=8,
)


def read(path, stream, size):
    reader = CODECS[path].reader()
    pieces = (stream[start : start + size] for start in range(0, len(stream), size))
    return [frame for piece in pieces for frame in reader.feed(piece)] + reader.close()


@pytest.mark.parametrize("path", CODECS)
@seeded
@given(text=st.text(min_size=1, max_size=30), size=st.integers(1, 300), line_end=st.sampled_from([b"\n", b"\r\n"]))
def test_any_text_survives_any_split_of_the_bytes(path, text, size, line_end):
    body = {"model": "m"} | ({"prompt": ""} if path in ("/v1/completions", "/api/generate") else {})
    stream = b"".join(STREAMS[path]([Reply(text)], body)).replace(b"\n", line_end)
    frames = read(path, stream, size)
    events = [event for frame in frames for event in frame.events]
    assert b"".join(frame.raw for frame in frames) == stream
    assert "".join(event.text for event in events if isinstance(event, Text)) == text
    assert End("stop") in events


@pytest.mark.parametrize("path", CODECS)
@seeded
@given(payloads=st.lists(VALUES.map(json.dumps).map(str.encode) | st.binary(max_size=20), max_size=5))
def test_no_message_makes_a_reader_raise_or_lose_bytes(path, payloads):
    stream = b"".join(b"data: %b.\n\n%b\n\ndata: %b\n\n" % (p.strip(), b"{}", p.strip() or b"1") for p in payloads)
    stream = stream.replace(b"\r", b"")
    assert b"".join(frame.raw for frame in read(path, stream, 7)).strip() == stream.strip()
    assert all(CODECS[path].reader().whole(payload).raw == payload for payload in payloads)


def test_data_may_span_lines_and_follow_other_fields():
    stream = b'id: 1\ndata: {"choices":\ndata: [{"delta": {"content": "Hi"}}]}\nretry: 5\n\n'
    assert read("/v1/chat/completions", stream, 1)[0].events == [Text("Hi")]


def test_a_last_event_without_its_blank_line_counts_and_half_of_one_does_not():
    event = b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}'
    assert read("/v1/chat/completions", event, 9)[0].events == [End("stop")]
    assert read("/v1/chat/completions", event[:-4], 9) == []
