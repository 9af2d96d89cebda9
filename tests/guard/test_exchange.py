"""`Exchange` under any order of events, whether or not a real upstream could produce it."""

import json
import logging

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rerail.guard.exchange import Exchange, State
from rerail.guard.guard import Guard
from rerail.guard.options import Options, parse
from rerail.guard.protocol import Abort, Answer, Cancelled, Data, Done, Ended, Head, Opened, Probe, Send, Tick, Write
from rerail.guard.wire.events import Fail
from tests.guard.stepping import STREAM, VLLM, chunk, request, text_in
from tests.texts import CYCLE, GOOD, REST, THOUGHT, salad

CALL = {"index": 0, "id": "1", "function": {"name": "write", "arguments": '{"text": '}}
WHOLE = {"choices": [{"message": {"content": GOOD + CYCLE * 40}, "finish_reason": "length"}]}
DATA = [
    *(chunk(content=text) for text in (GOOD, REST, CYCLE * 40, CYCLE * 40, " ", "<|user|>Hi", " " + salad(3000))),
    *(chunk(reasoning=THOUGHT), chunk(tool_calls=[CALL]), chunk("stop"), chunk("length"), chunk("repetition")),
    *(b"data: [DONE]\n\n", b"data: {broken\n\n", b'data: {"error": {"message": "No."}}\n\n', b"data: {"),
    json.dumps(WHOLE).encode(),
]
ENDINGS = [Ended(), Ended(), Ended(Fail("It broke.")), Ended(OSError())]
OPENINGS = [*[STREAM] * 6, Opened(200, [("Content-Type", "application/json")]), Opened(400, []), Opened(503, [])]
ANSWERS = [VLLM, VLLM, Answer(404), Answer(0)]
FITTING = {
    State.NEW: [Tick()],
    State.PROBING: ANSWERS,
    State.WAITING: OPENINGS + ENDINGS[2:3],
    State.REJECTED: [Data(b"stream"), *ENDINGS],
}
READING = [*map(Data, DATA), *ENDINGS]
ANY = [*READING, *OPENINGS, *ANSWERS, *[Tick()] * 6, request(), Cancelled(), Cancelled(Fail("Shutting down.", 503))]


class Ledger:
    """Checks each command against what has happened so far."""

    def __init__(self):
        self.upstream_open = self.probing = False
        self.head, self.body, self.endings, self.prefills = None, b"", 0, []

    def report(self, event):
        self.upstream_open &= not isinstance(event, Ended)
        self.probing &= not isinstance(event, Answer)

    def carry_out(self, command):
        assert not self.endings, "a command followed the end"
        if isinstance(command, Send | Probe):
            assert not self.upstream_open and not self.probing, "two requests at once"
            self.upstream_open, self.probing = isinstance(command, Send), isinstance(command, Probe)
        if isinstance(command, Send):
            said = [m["content"] for m in json.loads(command.body)["messages"] if m["role"] == "assistant"]
            self.prefills.append((text_in(self.body), "".join(said)))
        elif isinstance(command, Abort):
            assert self.upstream_open
            self.upstream_open = False
        elif isinstance(command, Head):
            assert self.head is None
            self.head = command
        elif isinstance(command, Write):
            assert self.head and command.data
            self.body += command.data
        elif isinstance(command, Done):
            assert self.head or command.error
            self.endings += 1


@settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    random=st.randoms(use_true_random=True),
    stream=st.sampled_from([True, True, False]),
    options=st.fixed_dictionaries(
        {"mode": st.sampled_from(["heal", "heal", "heal", "stop", "observe", "off"])},
        optional={"hold": st.just("all"), "cut_early": st.just(True), "fallback": st.just("http://other")},
    ),
)
def test_any_order_of_events(random, stream, options, caplog):
    guard = Guard(parse(options, Options, "the test"))
    exchange, ledger, now = Exchange(guard), Ledger(), 1

    def handle(event):
        ledger.report(event)
        for command in exchange.handle(event, now):
            ledger.carry_out(command)

    handle(request(stream=stream))
    for _ in range(40):
        now += random.choice([0, 0.1, 3, 3, 250 if random.random() < 0.1 else 11])
        handle(random.choice(FITTING.get(exchange.state, READING) if random.random() < 0.75 else ANY))
    handle(Cancelled())

    assert ledger.endings == 1 and not ledger.upstream_open and not guard.running
    for sent, prefill in ledger.prefills:  # a retry goes on from the client's text, less any copies of a loop
        assert text_in(ledger.body).startswith(sent)
        assert prefill.startswith(sent.rstrip()) or (prefill[:40] == sent[:40] and sent.count(prefill[-10:]) > 1)
    exchange.outcome()
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
