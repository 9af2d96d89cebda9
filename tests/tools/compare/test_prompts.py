import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.tools.errors import ToolError
from rerail.tools.trials.prompts import Prompts

ASKED = [("Sum,2+2", ("4",)), ("Capital,Peru", ("Lima",))]


def user(text):
    return [{"role": "user", "content": text}]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def prompts(name, content, *fields):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(Prompts([tmp_path / name], fields))

    return prompts


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("p.csv", 'prompt,expected\n"Sum,2+2",4\n"Capital,Peru",Lima\n', []),
        ("p.csv", "\ufeffMy set\r\n\r\nQuestion;Expected Answer\r\nSum,2+2;4\r\n;\r\nCapital,Peru;Lima\r\n", []),
        ("p.txt", "Prompt\tAnswer\nSum,2+2\t4\nCapital,Peru\tLima\n", []),
        ("p.tsv", "q\tgold\nSum,2+2\t4\nCapital,Peru\tLima\n", ["prompt=q", "expected=gold"]),
        (
            "p.jsonl",
            lines({"prompt": "Sum,2+2", "answer": 4}, {"messages": user("Capital,Peru"), "answer": "Lima"}),
            [],
        ),
        ("p.txt", lines(*({"prompt": text, "expected": list(answers)} for text, answers in ASKED)), []),
        ("p.json", json.dumps([{"input": text, "target": answers[0]} for text, answers in ASKED], indent=2), []),
    ],
)
def test_prompts_come_with_their_answers(read, name, content, fields):
    found = [(prompt.body, prompt.expected) for prompt in read(name, content, *fields)]
    assert found == [({"messages": user(text)}, answers) for text, answers in ASKED]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "\ufeffSum,2+2\r\n\r\n Capital,Peru"),
        ("p.txt.gz", gzip.compress(b"Sum,2+2\nCapital,Peru\n", mtime=0)),
        ("p.csv", 'prompt\n"Sum,2+2"\n"Capital,Peru"\n'),
        ("p.json", '["Sum,2+2", "Capital,Peru"]'),
        ("p.jsonl", lines(*({"messages": [*user(text), {"role": "assistant", "content": "?"}]} for text, _ in ASKED))),
    ],
)
def test_prompts_need_no_answers(read, name, content):
    assert [prompt.body for prompt in read(name, content)] == [{"messages": user(text)} for text, _ in ASKED]


def test_recorded_traffic_goes_without_its_secrets_and_settings(read):
    request = {"model": "old", "temperature": 2, "messages": user("Use sk-abcdefghij0123456789 here.")}
    response = {"choices": [{"message": {"role": "assistant", "content": "No."}, "finish_reason": "stop"}]}
    (prompt,) = read("log.jsonl", lines({"request": request, "response": response}))
    assert prompt.body == {"messages": user("Use [masked] here.")}


def test_a_folders_other_files_are_not_prompts(tmp_path):
    for name, content in {"a.jsonl": lines({"prompt": "Hi"}), "notes.txt": "Mine.", "b.png": "?"}.items():
        (tmp_path / name).write_text(content)
    prompts = Prompts([tmp_path])
    assert [prompt.body for prompt in prompts] == [{"messages": user("Hi")}]
    assert [bool(source.problem) for source in prompts.sources] == [False, True, True]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("p.txt", "", "no prompt in it"),
        ("p.txt", "Olá\n".encode("utf-16"), "not UTF-8"),
        ("p.txt", "Hello\n".encode("utf-16-le"), "not UTF-8"),
        ("p.csv", "prompt,expected\nHi,Hello\n".encode("utf-16"), "not UTF-8"),
        ("p.csv", "ask,gold\nHi,Hello\n", "Its fields are ask, gold. Name the prompt's with --field"),
        ("p.jsonl", '{"prompt": "Hi"\n', "line 1: invalid JSON"),
        ("p.jsonl", lines({"choices": [{"message": {"content": "Hello."}}]}), "It has no requests"),
        ("p.txt.gz", gzip.compress(b"Hi\n", mtime=0)[:-6], "compressed data is cut off"),
    ],
)
def test_a_file_without_prompts_says_why(read, name, content, complaint):
    with pytest.raises(ToolError, match=complaint):
        read(name, content)


KEYS = st.sampled_from(["prompt", "messages", "role", "content", "answer", "tools", "system"])
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "user", "assistant"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(VALUES)
def test_an_odd_record_spares_the_others(tmp_path_factory, record):
    path = tmp_path_factory.getbasetemp() / "odd.jsonl"
    path.write_text(lines({"prompt": "One"}, record, {"prompt": "Two"}))
    first, *_, last = Prompts([path])
    assert (first.body["messages"], last.body["messages"]) == (user("One"), user("Two"))
