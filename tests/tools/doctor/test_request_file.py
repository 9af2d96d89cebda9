import json

import pytest

from rerail.guard.wire import CODECS
from rerail.tools.doctor.request_file import read_request
from rerail.tools.errors import ToolError
from tests.texts import GOOD
from tests.tools.scan.logs import (
    LOOPING,
    assistant,
    chat_reply,
    claude_hears,
    claude_says,
    lines,
    tool_result,
    tool_use,
    user,
)
from tests.tools.scan.samples import codex, codex_item

HI = {"model": "m", "messages": [user("It's $5, 你好")], "temperature": 0}
TEXT = json.dumps(HI, ensure_ascii=False)
QUOTED = "'" + TEXT.replace("'", "'\\''") + "'"
INCIDENT = {"rerail_incident": 1, "id": "i", "kind": "loop", "before": "a", "after": "b", "api": "/v1/messages"}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "request").write_bytes(
            (content if isinstance(content, str) else json.dumps(content)).encode()
        )
        return read_request(path)

    return read


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", HI),
        ("/v1/chat/completions", HI | {"messages": [user("Count."), assistant("One,")]}),
        ("/v1/completions", {"prompt": "Hi", "max_tokens": 9}),
        ("/v1/messages", HI | {"system": "Be brief."}),
        ("/v1/messages", HI | {"tools": [{"name": "ls", "input_schema": {}}]}),
        ("/v1/responses", {"input": "Hi", "text": {}}),
        ("/api/chat", HI | {"options": {"num_ctx": 9}}),
        ("/api/generate", {"prompt": "Hi", "raw": True}),
    ],
)
def test_a_body_stays_as_it_is_on_its_own_api(read, path, body):
    given = read("\ufeffMy request:\r\n" + json.dumps(body, indent=2).replace("\n", "\r\n"))
    assert given.request == (path, body) and not given.lacks


@pytest.mark.parametrize(
    "command",
    [
        f"me@box:~$ curl -s http://h/api/chat \\\n -H 'Authorization: Bearer k' \\\n -d {QUOTED}\n{{\"done\": true}}",
        f'I ran this:\n```sh\ncurl -X POST "$HOST/api/chat?x=1" --json {QUOTED} | jq .\n```',
        "curl 'http://h/api/chat' --data-raw $'" + TEXT.replace("'", "\\'") + "'",
        'curl.exe http://h/api/chat ^\n -d "' + TEXT.replace('"', '\\"') + '"',
        f"curl http://h/api/chat --data-binary @- <<'EOF'\n{TEXT}\nEOF\n",
        "curl http://h/api/chat -d@body.json",
        "M=m\ncurl http://h/api/chat -d " + QUOTED.replace('"m"', "\"'$M'\""),
    ],
)
def test_a_curl_command_gives_its_body_and_its_api(read, tmp_path, command):
    (tmp_path / "body.json").write_text(TEXT, "utf-8")
    assert read(command).request == ("/api/chat", HI)


@pytest.mark.parametrize("export", [lambda *all: {"incidents": all}, lines, lambda *all: all[-1], lambda *all: all])
def test_an_incident_gives_the_recorded_request(read, export):
    given = read(export(INCIDENT, INCIDENT | {"request": HI}))
    assert given.request == ("/v1/messages", HI)


def test_a_log_gives_the_request_of_its_first_bad_reply(read):
    pairs = [(HI | {"seed": seed}, text) for seed, text in enumerate((GOOD, LOOPING, LOOPING))]
    given = read(lines(*({"request": request, "response": chat_reply(text)} for request, text in pairs)))
    assert (given.request.body, given.lacks) == (pairs[1][0], ())


def test_a_conversation_is_cut_before_its_bad_reply(read):
    turns = [{"role": "system", "content": "Be brief."}, user("Hi"), assistant(LOOPING), user("What?"), assistant(GOOD)]
    for transcript in (turns, {"messages": turns}, lines(*turns)):
        given = read(transcript)
        assert (given.request.body["messages"], given.lacks) == (turns[:2], ("the sampling settings",))


def test_claude_codes_transcript_goes_back_to_messages_and_says_what_it_lacks(read):
    steps = claude_says("a", tool_use("t", command="ls")), claude_hears(tool_result("t", "main.go"))
    given = read(lines(*steps, claude_says("b", LOOPING, {"input_tokens": 20_000})))
    path, body = given.request
    assert path == "/v1/messages" and [m["role"] for m in body["messages"]] == ["user", "assistant", "user"]
    assert body["messages"][1]["content"] == [tool_use("t", command="ls")]
    assert given.lacks[:3] == ("the system prompt", "the tools' definitions", "the user's first message")
    assert given.lacks[-1].endswith("of the prompt's 20,000 tokens")


def test_a_line_that_cannot_be_read_is_named(read):
    assert "line 2, which" in read(lines(user("Hi"), '{"role": "assis', user("And?"), assistant(LOOPING))).lacks[-1]


def test_a_codex_rollout_goes_back_to_responses(read):
    call = codex("response_item", type="function_call", name="ls", arguments="{}", call_id="c")
    result = codex("response_item", type="function_call_output", call_id="c", output="main.go")
    steps = codex("session_meta", instructions="Code."), codex_item("user", "Go."), call, result
    path, body = read(lines(*steps, codex_item("assistant", LOOPING))).request
    assert path == "/v1/responses"
    assert [m["role"] for m in CODECS[path].request(body).messages] == ["system", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("It loops.", "has no request"),
        (TEXT[:-9], "not valid JSON"),
        ({"messages": ["Hi"]}, "malformed"),
        ("curl http://h/v1/models", "sends no prompt"),
        ("curl http://h/v1/completions -d '{prompt: 1}'", "not valid JSON"),
        ({"incidents": [3]}, "malformed"),
        ({"incidents": [{}]}, "malformed"),
        (INCIDENT, "--record"),
        (INCIDENT | {"rerail_incident": 2}, "newer rerail"),
        (chat_reply(LOOPING), "not the prompts"),
    ],
)
def test_a_file_with_no_request_is_refused_with_the_reason(read, content, complaint):
    with pytest.raises(ToolError, match=complaint):
        read(content)
