"""Passes a reply through the guard's state machine, with no network."""

import json
import logging
from typing import NamedTuple

from rerail.guard.exchange import Exchange
from rerail.guard.guard import Guard
from rerail.guard.options import Options
from rerail.guard.protocol import Answer, Data, Ended, Opened, Probe, Send, Start, Write

GUARD = Guard(Options(engine="generic", retry_share=1))
logging.getLogger("rerail").setLevel(logging.ERROR)  # each refused retry is a warning


class Got(NamedTuple):
    content: str
    calls: list[tuple[str, dict]]
    retried: bool


def through_guard(text: str, tools: list[dict], *, stream: bool, truncated: bool = False, prompt: str = "Go.") -> Got:
    """The upstream answers with the text, and refuses any retry."""
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}], "tools": tools, "stream": stream}
    exchange, written, sent = Exchange(GUARD), [], []

    def handle(event: object) -> None:
        for command in exchange.handle(event, 1):
            if isinstance(command, Write):
                written.append(command.data)
            elif isinstance(command, Probe):
                handle(Answer(404))
            elif isinstance(command, Send):
                sent.append(command)
                answer = _answer(text, stream, "length" if truncated else "stop")
                for upstream_event in [Opened(400, []), Ended()] if sent[1:] else answer:
                    handle(upstream_event)

    handle(Start("http://engine/v1/chat/completions", [], json.dumps(body).encode()))
    assert not exchange.unguarded
    return _read(b"".join(written).decode(), retried=len(sent) > 1)


def _answer(text: str, stream: bool, reason: str) -> list:
    if not stream:
        whole = {"choices": [{"index": 0, "message": {"content": text}, "finish_reason": reason}]}
        return [Opened(200, [("Content-Type", "application/json")]), Data(json.dumps(whole).encode()), Ended()]
    choices = [{"delta": {"content": text[at : at + 4]}} for at in range(0, len(text), 4)]
    choices.append({"delta": {}, "finish_reason": reason})
    chunks = (Data(f"data: {json.dumps({'choices': [choice]})}\n\n".encode()) for choice in choices)
    return [Opened(200, [("Content-Type", "text/event-stream")]), *chunks, Ended()]


def _read(answer: str, *, retried: bool) -> Got:
    events = [line.removeprefix("data: ") for line in answer.split("\n") if line.startswith(("{", "data: {"))]
    content, calls = "", []
    for choice in (choice for event in events for choice in json.loads(event).get("choices", ())):
        said = choice.get("message") or choice["delta"]
        content += said.get("content") or ""
        for function in (call["function"] for call in said.get("tool_calls", ())):
            if "name" in function:
                calls.append([function["name"], ""])
            calls[-1][1] += function["arguments"]
    return Got(content, [(name, json.loads(arguments)) for name, arguments in calls], retried)
