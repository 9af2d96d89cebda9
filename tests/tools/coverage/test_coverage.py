import json
import random
from collections import Counter

import pytest

from tests.texts import CHINESE, GOOD
from tests.tools.scan.logs import (
    assistant,
    chat_reply,
    claude_hears,
    claude_says,
    lines,
    rerail,
    tool_result,
    tool_use,
    user,
)

CODE = "def retry(pool, limit):\n    for attempt in range(limit):\n        result = pool.send(attempt)\n"
KEY = "sk-" + "aB3" * 12


def sized(text, tokens):
    return text * (4 * tokens // len(text.encode()) + 1)


def session(name, turns, tokens_a_turn):
    """An agent that reads files for a Chinese user."""
    yield claude_hears(f"{name} {KEY} {sized(CHINESE, 4000)}", session_id=name)
    for turn in range(turns):
        call = tool_use(f"t{turn}", command=f"cat {turn}.py\n{KEY}", password="hunter", body=sized(CODE, 700))
        yield claude_says(f"m{turn}", call, session_id=name)
        yield claude_hears(tool_result(f"t{turn}", sized(CODE, tokens_a_turn - 700)), session_id=name)


@pytest.fixture(scope="module")
def report_a(tmp_path_factory):
    """14 prompts under 2K and 4 of 2 to 8K, against traffic of 2K to 100K."""
    folder = tmp_path_factory.mktemp("a")
    prompts = [f"{n} {sized(GOOD, tokens)}" for n, tokens in enumerate([900] * 14 + [3500] * 4)]
    (folder / "calibration").write_text(lines(*({"messages": [user(text)], "max_tokens": 1} for text in prompts)))
    records = (record for n in range(6) for record in session(f"s{n}", 13, 8000))
    (folder / "traffic").write_text(lines(*records), encoding="utf-8")
    return folder


def covered(*arguments):
    result = rerail("coverage", *arguments, "--format", "json")
    assert result.exit_code in (0, 1), result.stderr
    return result.exit_code, json.loads(result.stdout)


def labels(gaps):
    return [gap["label"] for gap in gaps]


def requests_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_report_a_has_a_gap_and_the_built_set_closes_it(report_a, tmp_path):
    traffic, built = report_a / "traffic", tmp_path / "built.jsonl"
    status, report = covered(traffic, "--calibration", report_a / "calibration", "--build", built, "--tokens", 300_000)
    assert [row["requests"] for row in report["calibration"]["length"].values()] == [14, 4, 0, 0, 0]
    assert (status, labels(report["gaps"])) == (1, ["8–32K", "32–64K", "64K+", "Han", "code", "tool calls"])
    assert 200_000 < report["built"]["tokens"] <= 300_000
    status, again = covered(traffic, "--calibration", built)
    assert (status, again["gaps"], again["calibration"]["tokens"]) == (0, [], report["built"]["tokens"])


def test_the_built_requests_are_ready_to_send(report_a, tmp_path):
    covered(report_a / "traffic", "--build", tmp_path / "a", "--tokens", 160_000)
    assert not any(secret in (tmp_path / "a").read_bytes() for secret in (b"aB3", b"hunter"))
    requests = requests_of(tmp_path / "a")
    openings = Counter(request["messages"][0]["content"] for request in requests)
    assert set(openings.values()) == {1}, "two turns of one session are near duplicates"
    for request in requests:
        assert (request["model"], request["max_tokens"], request["messages"][0]["role"]) == ("glm", 1, "user")
        calls = [call for message in request["messages"] for call in message.get("tool_calls", ())]
        assert all("command" in json.loads(call["function"]["arguments"]) for call in calls)
        assert [call["id"] for call in calls] == [m["tool_call_id"] for m in request["messages"] if m["role"] == "tool"]


def test_the_report_is_honest(report_a, tmp_path):
    arguments = "--calibration", report_a / "calibration", "--build", tmp_path / "built", "--tokens", 30_000
    text = rerail("coverage", report_a / "traffic", *arguments).stdout
    for words in ("does not prove a cause", "are estimates", "still lacks requests of 32–64K, 64K+"):
        assert words in text
    needed = text.partition("try --tokens ")[2].partition(".")[0]
    assert covered(report_a / "traffic", "--build", tmp_path / "built", "--tokens", needed)[0] == 0


def test_duplicates_go_and_a_minority_script_stays(tmp_path):
    rng = random.Random(0)
    prompts = [f"{rng.randrange(150)} {KEY}{n} {CHINESE if n % 5 == 0 else GOOD}" for n in range(600)]
    (tmp_path / "traffic").write_text(lines(*({"prompt": prompt} for prompt in prompts)), encoding="utf-8")
    _, report = covered(tmp_path / "traffic", "--build", tmp_path / "built", "--tokens", 8000)
    texts = [request["messages"][0]["content"] for request in requests_of(tmp_path / "built")]
    assert len(set(texts)) == len(texts) > 50
    assert report["built"]["script"] == pytest.approx(report["traffic"]["script"], abs=0.02)


def test_a_session_without_its_opening_still_begins_with_a_user(tmp_path):
    records = claude_hears(tool_result("lost", GOOD)), claude_says("m", "Done.")
    (tmp_path / "traffic").write_text(lines(*records))
    covered(tmp_path / "traffic", "--build", tmp_path / "built", "--tokens", 1000)
    assert requests_of(tmp_path / "built")[0]["messages"] == [user(GOOD)]


def test_a_log_of_lengths_alone_shows_gaps_but_builds_nothing(report_a, tmp_path):
    (tmp_path / "traffic").write_text(lines(chat_reply("Fine.", prompt_tokens=70_000)))
    assert labels(covered(tmp_path / "traffic", "--calibration", report_a / "calibration")[1]["gaps"]) == ["64K+"]
    result = rerail("coverage", tmp_path / "traffic", "--build", tmp_path / "built", "--tokens", 99_000)
    assert (result.exit_code, (tmp_path / "built").exists()) == (2, False)
    assert "not the text of its prompts" in result.stderr


def test_a_named_tokenizer_counts(tmp_path):
    one_token_a_word = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"max_length": 8, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(one_token_a_word))
    path = tmp_path / "set"
    path.write_text(lines({"messages": [user(GOOD), assistant("Two words")]}))
    _, report = covered(path, "--calibration", path, "--tokenizer", tmp_path)
    words = len(GOOD.split())
    assert (report["traffic"]["tokens"], report["calibration"]["tokens"], report["estimated"]) == (
        words,
        words + 2,
        False,
    )


def test_mistakes_are_named(report_a, tmp_path):
    given, empty = report_a / "calibration", tmp_path / "empty"
    empty.touch()
    for arguments, message in [
        ([given], "--calibration FILE"),
        ([given, "--build", tmp_path / "built"], "go together"),
        ([given, "--build", given, "--tokens", 9], "would be overwritten"),
        ([given, "--build", tmp_path / "built", "--tokens", 9], "Raise --tokens"),
        ([given, "--calibration", empty], "No calibration request could be read"),
        ([empty, "--calibration", given], "No request of the traffic could be read"),
        ([given, "--calibration", given, "--tokenizer", empty], "Cannot load the tokenizer"),
    ]:
        result = rerail("coverage", *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
