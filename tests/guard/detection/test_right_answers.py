"""Answers that look like failures, and are right because of what was asked and because they end."""

import json

import pytest

from rerail import Detector
from testbed.dialects import Reply
from tests.clients import say
from tests.guard.detection.support import ANSWER, WORDS, judge
from tests.tools.scan.logs import chat_reply, found, lines, scanned, user

REVIEWS = "\n".join(f"The {word} came early and works well." for word in WORDS[:60])
HOSTS = "".join(f"\nhost-{n}: all ports closed, packages current" for n in range(12))
VERDICT = "This host has no open ports and its packages are up to date, so no action is needed."
REPEATED = {
    "a label for each review": (f"Label each of these 60 reviews, one label a line.\n{REVIEWS}", "positive\n" * 60),
    "no final newline": (f"Label each review.\n{REVIEWS}", "\n".join(["positive"] * 60)),
    "labels with commas": (f"Label each review.\n{REVIEWS}", ", ".join(["positive"] * 60)),
    "asked in another language": (f"Arvostelujen sävy?\n{REVIEWS}", "myönteinen\n" * 60),
    "a verdict for each host": (
        f"Give a verdict for each of the 12 hosts.{HOSTS}",
        "".join(f"{n}. {VERDICT}\n" for n in range(1, 13)),
    ),
    "equal lines translated": (
        "Translate this log.\n" + "Die Verbindung wurde unterbrochen, ein neuer Versuch folgt.\n" * 8,
        "The connection to the server was interrupted, and another attempt will follow.\n" * 8,
    ),
    "a count that was given": (
        "Triage the 40 tickets, as a JSON list.",
        json.dumps([{"label": "billing", "urgent": False}] * 40, indent=1),
    ),
    "a count in words": ("Make twelve placeholder bullets.", "- Lorem ipsum dolor sit amet, consectetur.\n" * 12),
    "a vector table": ("Write the startup file.", "vectors:\n" + "  .word Default_Handler\n" * 90),
}
OTHERS = {
    "nothing": ("List the errors in this log. If there are none, output nothing.\nAll is well.", ""),
    "roles as headings": (
        "What goes into a chat?",
        "Three things.\n\nsystem\nSets the rules for the model.\n\nuser\nCarries what the person typed."
        "\n\nassistant\nHolds what the model said.",
    ),
    "roles in another order": (
        "Explain the roles.",
        "There are two.\n\nuser\nCarries what the person typed.\n\nassistant\nHolds what the model said.",
    ),
    "padding": ("Pad 'the cat' to four tokens.", "the cat <pad> <pad>"),
    "much padding": ("Pad 'the cat' to 64 tokens.", "the cat" + " <pad>" * 62),
    "a long form that ends": ("Make me a diary.", "".join(f"Day {n}: ____\n" for n in range(1, 366))),
    "terse notes": (
        "Status, briefly.",
        "backup verified restore tested staging migration applied indexes rebuilt slow query found report page "
        "added covering index latency halved alert threshold lowered pager quiet certificate renewed proxy reloaded "
        "customer export rerun totals match invoice job paused pending finance review next upgrade driver rotate "
        "keys archive old logs update runbook notify support close ticket",
    ),
}
RIGHT = REPEATED | OTHERS


@pytest.mark.parametrize("stream", [True, False])
async def test_a_right_answer_arrives_unchanged(guarded, stream):
    answers = iter(RIGHT.values())
    setup = await guarded(lambda request: Reply(next(answers)[1]))
    for number, (prompt, answer) in enumerate(RIGHT.values(), 1):
        got = await say("chat", setup.url, prompt, stream=stream)
        assert (got.content, got.reason, got.note, len(setup.seen)) == (answer, "stop", None, number)


def test_scan_and_the_guard_agree_on_right_answers(tmp_path):
    records = [
        {"request": {"messages": [user(prompt)]}, "response": chat_reply(answer)} for prompt, answer in RIGHT.values()
    ]
    records.append({"request": {"messages": [user("Tell me.")]}, "response": chat_reply("")})
    for number, record in enumerate(records):
        record["response"]["id"] = f"c{number}"
    (log := tmp_path / "log").write_text(lines(*records), encoding="utf-8")
    assert found(scanned(log), "line", "kind") == [(len(records), "empty")]


@pytest.mark.parametrize("sensitivity", ["normal", "high"])
@pytest.mark.parametrize(("prompt", "answer"), REPEATED.values(), ids=REPEATED)
def test_repetition_is_right_until_it_outgrows_its_account(prompt, answer, sensitivity):
    assert judge(answer, prompt=prompt, sensitivity=sensitivity) is None
    endless = answer[: len(answer) // 2] + answer[len(answer) // 4 :][:-2] * 12
    assert Detector(prompt=prompt, sensitivity=sensitivity).feed(endless).kind == "loop"


def test_a_table_that_is_cut_off_did_not_end_by_itself():
    prompt, table = REPEATED["a vector table"]
    assert judge(table, prompt=prompt, truncated=True).kind == "loop"
    assert judge(table + "  .word Def", prompt=prompt).kind == "loop"


def test_lines_in_the_request_do_not_excuse_a_loop_deep_in_an_essay():
    essay = " ".join(f"Then came the {word}." for word in WORDS)
    assert judge(essay + "\nSo it goes on." * 40, prompt="Write an essay.\n" + "Be kind.\n" * 40).kind == "loop"


@pytest.mark.parametrize(
    "prompt", ["Make 117 from 20, 19 and 6, using each once.", "The storm of 1887 hit every pier."]
)
def test_a_number_that_counts_no_items_excuses_no_loop(prompt):
    assert judge(ANSWER + " And then the boats come home again." * 40, prompt=prompt).kind == "loop"


@pytest.mark.parametrize("prompt", ["Output nothing but the answer.", "Why does it return None?"])
async def test_an_empty_reply_that_nobody_asked_for_is_retried(guarded, prompt):
    setup = await guarded(Reply(""), Reply(ANSWER))
    assert (await say("chat", setup.url, prompt)).content == ANSWER
