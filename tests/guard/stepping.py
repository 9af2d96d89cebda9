"""Drives an `Exchange` by hand, on a clock that the test turns."""

import json

from rerail.guard.exchange import Exchange
from rerail.guard.guard import Guard
from rerail.guard.options import Options, parse
from rerail.guard.protocol import Answer, Data, Ended, Opened, Probe, Send, Start, Tick, Write
from rerail.guard.wire.framing import objects
from testbed.dialects import Reply

URL = "http://engine/v1/chat/completions"
STREAM = Opened(200, [("Content-Type", "text/event-stream")])
VLLM = Answer(200, json.dumps({"data": [{"id": "m", "owned_by": "vllm"}]}))


def chunk(reason=None, **delta):
    return b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}).encode()


def request(url=URL, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": "Tell me."}], "stream": True} | fields
    return Start(url, [("Content-Type", "application/json")], json.dumps(body).encode())


def text_in(stream, field="content"):
    events = objects(stream)
    return "".join(choice["delta"].get(field) or "" for event in events for choice in event.get("choices", ()))


class Stepper:
    """Its upstream is vLLM, which answers every probe and opens every request at once."""

    def __init__(self, start=None, **options):
        self.exchange = Exchange(Guard(parse(options, Options, "the test")))
        self.now, self.sent, self.written, self.received = 1, [], b"", b""
        self.handle(start or request())

    def handle(self, event):
        for command in self.exchange.handle(event, self.now):
            if isinstance(command, Write):
                self.written += command.data
            elif isinstance(command, Probe):
                self.handle(VLLM if command.url.endswith("/models") else Answer(404))
            elif isinstance(command, Send):
                self.sent.append(command)
                self.handle(STREAM)

    def delta(self, reason=None, after=0.001, **delta):
        self.now += after
        self.received += chunk(reason, **delta)
        self.handle(Data(chunk(reason, **delta)))

    def say(self, text, field="content"):
        for delta in Reply().deltas(text):
            self.delta(**{field: delta})

    def end(self, reason):
        self.delta(reason)
        self.handle(Ended())

    def wait(self, seconds):
        self.now += seconds
        self.handle(Tick())

    def text(self, field="content"):
        return text_in(self.written, field)
