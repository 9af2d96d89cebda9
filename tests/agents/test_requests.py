"""What the guard makes of the agents' own requests: a retry through chat, and a cleaned history."""

import base64
import json
import struct
import zlib

import pytest

from testbed import install, servers
from testbed.dialects import Reply
from tests.texts import ANSWER, CYCLE, GOOD, LOOP, REST, THOUGHT, TWO_LINES

PROMPT = "Tell me about the harbour."
TEXT_FIELDS = ("content", "text", "thinking", "output", "system", "instructions", "tool_name")


def one_pixel():
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, b"IDAT" + zlib.compress(b"\0\0"), b"IEND")))


def strings(value, field=""):
    """Each string of a request, with the name of its field."""
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, field)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from strings(item, name)


def schemas(tools, prefix=""):
    for tool in tools:
        if "tools" in tool:
            yield from schemas(tool["tools"], f"{tool['name']}__")
        elif "name" in tool:  # the others are the server's to run
            yield prefix + tool["name"], tool["description"], tool.get("input_schema") or tool["parameters"]


async def test_a_retry_says_all_that_the_agent_said(agent, guarded):
    picture = agent.folder / "dot.png"
    picture.write_bytes(one_pixel())
    calls = [agent.view(picture), agent.shell("expr 271 '*' 331")]
    calls += [("ToolSearch", '{"query": "select:WebFetch", "max_results": 1}')] if agent.name == "claude" else []
    setup = await guarded(Reply("Let me look.", THOUGHT, calls), Reply(GOOD + LOOP), Reply(REST))
    assert (await agent.ask(setup.url, PROMPT)).status == 0
    _, original, chat = (request.body for request in setup.seen)

    assert list(schemas(tool["function"] for tool in chat["tools"])) == list(schemas(original["tools"]))
    turns = {name: value for name, value in original.items() if name != "tools"}
    texts = [text for field, text in strings(turns) if field in TEXT_FIELDS]
    translated = "\n".join(text for _, text in strings(chat["messages"]))
    assert PROMPT in texts and THOUGHT in texts
    assert [text for text in texts if text not in translated] == []

    roles = [message["role"] for message in chat["messages"]]
    assert roles[0] == "system" and "system" not in roles[1:]
    reply, *results, shown = chat["messages"][roles.index("assistant") : -1]
    made = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in reply["tool_calls"]]
    assert made == [(name, json.loads(arguments)) for name, arguments in calls]
    outputs = {result["tool_call_id"]: result["content"] for result in results}
    assert outputs.keys() == {call["id"] for call in reply["tool_calls"]}
    assert str(271 * 331) in outputs[reply["tool_calls"][1]["id"]]
    url = f"data:image/png;base64,{base64.b64encode(one_pixel()).decode()}"
    assert shown["role"] == "user" and {"type": "image_url", "image_url": {"url": url}} in shown["content"]


@pytest.fixture(scope="module")
def llamacpp_installed():
    """Its wider scope puts this before the network namespace."""
    install.program("llama.cpp", "llama-server")
    install.model()


async def test_a_cleaned_history_is_accepted(llamacpp_installed, agent, guarded, http):
    bad = Reply(GOOD + LOOP, THOUGHT + TWO_LINES * 50)
    before = await guarded(bad, mode="observe")
    await agent.ask(before.url, PROMPT)
    setup = await guarded(Reply(ANSWER), Reply(GOOD + LOOP), Reply(REST), clean_history=True)
    for prompt in ("And the mirrors?", "And in winter?"):
        assert (await agent.ask(setup.url, prompt, resume=True)).status == 0
    assert list(agent.saved())[:3] == [("reasoning", bad.reasoning), ("content", bad.content), ("content", ANSWER)]

    cleaned = [[text for _, text in strings(r.body) if text.startswith((THOUGHT, GOOD))][:2] for r in setup.seen]
    thought, content = cleaned[0]
    assert thought.count(TWO_LINES) <= 2 and content.count(CYCLE) <= 2
    assert cleaned[1] == cleaned[0] == cleaned[2][::-1]  # chat has the reasoning last

    # The small model has no room for these, but the engine finds that out only after it has rendered them.
    with servers.llamacpp() as engine:
        for request in setup.seen[1:]:
            body = request.body | {"add_generation_prompt": False}  # which SGLang takes as read after a prefill
            async with http.post(engine + request.path, json=body) as reply:
                assert "exceeds the available context size" in await reply.text()
