"""A log in each format, with two replies of which the second loops: its text, the loop's line and the reply's id."""

import json

from tests.texts import GOOD
from tests.tools.scan.logs import LOOPING, assistant, chat_reply, claude_says, lines, user

BOTH = [(0, GOOD), (1, LOOPING)]
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "ls", "arguments": "{}"}}]}


def each(record):
    return lines(*(record(number, text) for number, text in BOTH))


def codex(kind, **payload):
    return {"timestamp": "2026-03-01T10:00:00Z", "type": kind, "payload": payload}


def codex_item(role, text):
    return codex("response_item", type="message", role=role, content=[{"type": "output_text", "text": text}])


def output_item(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def lm_eval(number, text, filter):
    arguments = {"gen_args_0": {"arg_0": "Go on.", "arg_1": {"until": []}}}
    return {"doc_id": number, "arguments": arguments, "resps": [[text]], "filtered_resps": ["4"], "filter": filter}


def sglang(number, text):
    return {"text": text, "meta_info": {"id": f"r{number}", "finish_reason": {"type": "stop"}, "prompt_tokens": 9}}


SAMPLES = {
    "Claude Code": (
        lines(
            {"type": "system", "subtype": "init", "session_id": "s"},
            claude_says("m0", GOOD),
            claude_says("m1", LOOPING),
            {"type": "result", "subtype": "success", "result": LOOPING, "session_id": "s"},
        ),
        3,
        "m1",
    ),
    "Claude Code results": (each(lambda n, t: {"type": "result", "subtype": "success", "result": t}), 2, None),
    "Codex rollout": (
        lines(
            codex("turn_context", model="glm"),
            codex_item("assistant", GOOD),
            codex_item("user", "Go on."),
            codex("event_msg", type="agent_message", message=LOOPING),
            codex_item("assistant", LOOPING),
        ),
        5,
        None,
    ),
    "codex exec": (
        each(lambda n, t: {"type": "item.completed", "item": {"id": f"i{n}", "type": "agent_message", "text": t}}),
        2,
        "i1",
    ),
    "chat": (each(lambda n, t: chat_reply(t, id=f"c{n}")), 2, "c1"),
    "two choices": (lines({"choices": [{"message": assistant(text)} for _, text in BOTH]}), 1, None),
    "completions": (each(lambda n, t: {"id": n, "choices": [{"text": t, "finish_reason": "stop"}]}), 2, 1),
    "Responses": (each(lambda n, t: {"id": n, "object": "response", "output": [output_item(t)]}), 2, 1),
    "Messages": (each(lambda n, t: assistant([{"type": "text", "text": t}]) | {"stop_reason": "end_turn"}), 2, None),
    "Ollama": (each(lambda n, t: {"message": assistant(t), "done": True}), 2, None),
    "llama.cpp": (
        lines(*({"content": piece, "stop": not piece} for _, text in BOTH for piece in (text[:9], text[9:], ""))),
        4,
        None,
    ),
    "batch": (
        each(lambda n, t: {"id": "b", "custom_id": f"q{n}", "response": {"body": chat_reply(t)}, "error": None})
        + lines({"custom_id": "q2", "response": None, "error": {"message": "overloaded"}}),
        2,
        "q1",
    ),
    "gateway": (each(lambda n, t: {"request": {"messages": [user("Hi")]}, "response": chat_reply(t)}), 2, "c1"),
    "LiteLLM": (
        each(lambda n, t: {"id": n, "call_type": "x", "messages": [assistant(LOOPING)], "response": chat_reply(t)})
        + lines({"id": 2, "call_type": "x", "messages": [assistant(LOOPING)], "response": None}),
        2,
        1,
    ),
    "messages": (lines({"id": 7, "messages": [user("Hi"), assistant(GOOD), user("And?"), assistant(LOOPING)]}), 1, 7),
    "requests that repeat their history": (
        lines(*({"messages": [assistant(GOOD), user("And?"), assistant(LOOPING), user(n)]} for n in "abc")),
        1,
        None,
    ),
    "a message a line": (lines(user("Hi"), assistant(GOOD), user(LOOPING[-99:]), assistant(LOOPING)), 4, None),
    "tool calls": (
        lines(
            {"messages": [user("Hi"), CALL, {"role": "tool", "tool_call_id": "c"}, assistant(LOOPING)], "tools": [{}]}
        ),
        1,
        None,
    ),
    "ShareGPT": (
        json.dumps([{"id": n, "conversations": [{"from": "gpt", "value": t}]} for n, t in BOTH], indent=2),
        11,
        1,
    ),
    "lm-evaluation-harness": (
        each(lambda n, t: lm_eval(n, t, "strict"))
        + each(lambda n, t: lm_eval(n, t, "flexible"))
        + lines(lm_eval(2, ["-1.5", "False"], "strict")),
        2,
        1,
    ),
    "simple-evals": (json.dumps({"score": 1, "convos": [[user("Hi"), assistant(t)] for _, t in BOTH]}, indent=2), 1, 1),
    "serving benchmark": (lines({"generated_texts": [GOOD, LOOPING, ""], "errors": ["", "", "timeout"]}), 1, 1),
    "SGLang JSON": (each(lambda n, t: {"event": "request.finished", "obj": {}, "out": sglang(n, t)}), 2, "r1"),
    "SGLang text": (each(lambda n, t: f"[2026-03-01 10:00:00] Finish: obj=Input(x=1), out={sglang(n, t)!r}"), 2, "r1"),
    "vLLM text": (
        lines(
            "INFO 03-01 10:00:00 Started",
            f"INFO 03-01 10:00:01 Generated response a (streaming delta): output: {GOOD!r}, finish_reason: None",
            f"INFO 03-01 10:00:01 Generated response a (streaming complete): output: {GOOD!r}, finish_reason: stop",
            *(f"INFO Generated response b (streaming delta): output: {s + '.'!r}" for s in LOOPING.split(".")),
        ),
        4,
        "b",
    ),
    "usual field": (each(lambda n, t: {"task_id": n, "answer": "4", "generated_text": t}), 2, 1),
    "wrapped": (json.dumps({"results": [{"id": n, "output": t} for n, t in BOTH]}), 1, 1),
    "CSV": (f'id,prompt,response\na,"Two\nlines","{GOOD}"\nb,Hi,"{LOOPING}"\n', 4, "b"),
}
