"""Requests of the other APIs as the chat requests that their retries start from."""

import pytest

from rerail.guard.wire import CODECS

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "output", "schema": SCHEMA}}
READ = {"type": "function", "function": {"name": "read", "description": "Reads a file.", "parameters": SCHEMA}}
PICTURE = "data:image/png;base64,AAAA"
IMAGE = {"type": "image_url", "image_url": {"url": PICTURE}}
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
INPUT_IMAGE = {"type": "input_image", "image_url": PICTURE}


def ask(path, **body):
    return CODECS[path].request(body)


def chat(path, **body):
    asked = ask(path, **body)
    assert asked.translates and asked.as_chat.path == "/v1/chat/completions"
    return asked.as_chat.body


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def call(call_id, name="read", arguments='{"path":"a"}'):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, content):
    return said("tool", content, tool_call_id=call_id)


def tool_result(call_id, content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def function_call(call_id, **fields):
    return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": '{"path":"a"}', **fields}


def function_output(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def test_messages_turns():
    uses = [{"type": "tool_use", "id": call_id, "name": "read", "input": {"path": "a"}} for call_id in "xy"]
    turns = [
        said("user", [text("Look."), IMAGE_BLOCK]),
        said("system", "It is Monday."),
        said("assistant", [{"type": "thinking", "thinking": "Hm.", "signature": ""}, text("I will."), *uses]),
        said("user", [tool_result("x", [text("A cat."), IMAGE_BLOCK]), tool_result("y", "A dog."), text("Well?")]),
    ]
    assert chat("/v1/messages", system=[text("Be brief."), text("Be kind.")], messages=turns)["messages"] == [
        said("system", "Be brief.\nBe kind."),
        said("user", [text("Look."), IMAGE]),
        said("user", "It is Monday."),
        said("assistant", "I will.", reasoning_content="Hm.", tool_calls=[call("x"), call("y")]),
        result("x", "A cat."),
        result("y", "A dog."),
        said("user", [IMAGE, text("Well?")]),
    ]


def test_messages_options():
    same = {"model": "m", "max_tokens": 9, "temperature": 0, "top_k": 3, "messages": [said("user", "Hi")]}
    assert chat(
        "/v1/messages",
        **same,
        stop_sequences=["END"],
        tools=[{"name": "read", "description": "Reads a file.", "input_schema": SCHEMA}, {"name": "web_search"}],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
        thinking={"type": "disabled"},
        output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
    ) == same | {
        "stop": ["END"],
        "tools": [READ],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
        "reasoning_effort": "none",
        "response_format": FORMAT,
    }


def test_messages_search_for_tools_names_what_it_found():
    found = [{"type": "tool_reference", "tool_name": name} for name in ("fetch", "plot")]
    translated = chat("/v1/messages", messages=[said("user", [tool_result("x", found)])])
    assert translated["messages"] == [result("x", "fetch\nplot")]


@pytest.mark.parametrize("block", [{"type": "document"}, tool_result("x", [{"type": "document"}])])
def test_messages_with_a_document_do_not_translate(block):
    assert not ask("/v1/messages", messages=[said("user", [block])]).translates


def test_responses_turns():
    items = [
        said("developer", [text("Be kind.", "input_text")]),
        said("user", [text("Look.", "input_text"), INPUT_IMAGE]),
        {"type": "reasoning", "summary": [], "content": [text("Hm.", "reasoning_text")]},
        said("assistant", [text("I will.", "output_text")]),
        function_call("x", namespace="files"),
        {"type": "custom_tool_call", "call_id": "y", "name": "patch", "input": "+a\n"},
        function_output("x", "A cat."),
        {"type": "custom_tool_call_output", "call_id": "y", "output": "Done."},
        said("developer", "It is Monday."),
    ]
    calls = [call("x", "files__read"), call("y", "patch", '{"input":"+a\\n"}')]
    assert chat("/v1/responses", instructions="Be brief.", input=items)["messages"] == [
        said("system", "Be brief.\nBe kind."),
        said("user", [text("Look."), IMAGE]),
        said("assistant", "I will.", reasoning_content="Hm.", tool_calls=calls),
        result("x", "A cat."),
        result("y", "Done."),
        said("user", "It is Monday."),
    ]


def test_responses_image_from_a_tool_follows_all_results_of_its_turn():
    outputs = [function_output("x", [text("A cat.", "input_text"), INPUT_IMAGE]), function_output("y", "A dog.")]
    translated = chat("/v1/responses", input=[function_call("x"), function_call("y"), *outputs])
    assert translated["messages"][1:] == [result("x", "A cat."), result("y", "A dog."), said("user", [IMAGE])]


def test_responses_options():
    read = {"type": "function", **READ["function"]}
    assert chat(
        "/v1/responses",
        model="m",
        input="Hi",
        top_p=0.5,
        temperature=None,
        max_output_tokens=9,
        reasoning={"effort": "low"},
        text={"format": {"type": "json_schema", "name": "output", "schema": SCHEMA}},
        tools=[read, {"type": "namespace", "name": "files", "tools": [read]}, {"type": "web_search"}],
        tool_choice={"type": "function", "name": "read"},
    ) == {
        "model": "m",
        "messages": [said("user", "Hi")],
        "top_p": 0.5,
        "max_tokens": 9,
        "reasoning_effort": "low",
        "response_format": FORMAT,
        "tools": [READ, READ | {"function": READ["function"] | {"name": "files__read"}}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
    }


def test_responses_free_form_tool_keeps_its_grammar():
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "+" /.+/'}
    tools = [{"type": "custom", "name": "patch", "format": grammar}, {"type": "custom", "name": "note"}]
    patch, note = (tool["function"]["parameters"] for tool in chat("/v1/responses", input="Hi", tools=tools)["tools"])
    assert grammar["definition"] in patch["properties"]["input"]["description"]
    assert note == {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@pytest.mark.parametrize(
    "body",
    [
        {"input": "Hi", "previous_response_id": "resp_1"},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [said("user", [{"type": "input_file", "file_id": "f"}])]},
        {"input": [function_call("x"), function_output("x", [{"type": "input_file", "file_id": "f"}])]},
    ],
)
def test_responses_that_rely_on_the_server_do_not_translate(body):
    assert not ask("/v1/responses", **body).translates


def test_ollama_chat_pairs_calls_and_results_by_order():
    calls = [{"function": {"name": "read", "arguments": {"path": "a"}}}] * 2
    turns = [
        said("user", "Look.", images=["AAAA"]),
        said("assistant", "", thinking="Hm.", tool_calls=calls),
        said("tool", "A cat."),
        said("tool", "A dog."),
    ]
    translated = chat("/api/chat", messages=turns, tools=[READ])
    first, second = (made["id"] for made in translated["messages"][1]["tool_calls"])
    assert first != second and translated["tools"] == [READ]
    assert translated["messages"] == [
        said("user", [text("Look."), IMAGE]),
        said("assistant", "", reasoning_content="Hm.", tool_calls=[call(first), call(second)]),
        result(first, "A cat."),
        result(second, "A dog."),
    ]


def test_ollama_generate_is_one_turn():
    options = {"seed": 1, "stop": ["END"], "num_predict": 9, "num_ctx": 4096}
    assert chat("/api/generate", model="m", system="Be brief.", prompt="Hi", format=SCHEMA, options=options) == {
        "model": "m",
        "messages": [said("system", "Be brief."), said("user", "Hi")],
        "seed": 1,
        "stop": ["END"],
        "max_tokens": 9,
        "response_format": FORMAT,
    }


def test_ollama_raw_prompt_is_a_completion():
    asked = ask("/api/generate", prompt="Once", raw=True, options={"num_predict": -1})
    assert asked.as_chat == ("/v1/completions", {"prompt": "Once"})
