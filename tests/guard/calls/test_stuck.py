"""Agents that go round in circles, and those that only seem to."""

import json

import pytest

from rerail.guard.calls.call import ToolCall
from tests.guard.calls.support import chat_turn, reviewer, user

LS, TEST, EDIT = ("ls", '{"a": 1, "b": 2}'), ("shell", '{"command": "pytest"}'), ("edit", '{"to": 1}')


def problem(call, *steps, max_repeats=None):
    """A step is a call with its result, or a message."""
    history = [user("Go.")]
    for step in steps:
        history += [step] if isinstance(step, dict) else chat_turn(step[1], *step[0])
    return reviewer({}, *history, max_repeats=max_repeats).of_calls([ToolCall(*call)]).problem


def test_the_fourth_call_is_held_with_a_note_on_what_came_back():
    assert not problem(LS, *[(LS, "No such file")] * 2)
    assert not problem(TEST, *[(LS, "No such file")] * 3)
    found = problem(("ls", '{"b":2,"a":1}'), (TEST, "ok"), *[(LS, "No such file")] * 3)
    assert (found.kind, found.last_word) == ("repeated-call", "")
    assert all(part in found.notes[0] for part in ("3 times", 'ls {"a": 1, "b": 2}', "No such file"))


@pytest.mark.parametrize(
    "result",
    [
        "1 failed in 0.4{n}s",
        "Chunk ID: 48{n}201\nWall time: 0.00{n} seconds\nProcess exited with code 1",
        "2026-01-0{n}T10:00:0{n}Z refused",
        '{{"error": "denied", "request_id": "r{n}x", "elapsed_ms": 3{n}}}',
        "<Cart object at 0x7f3a9c0{n}d10> from 0b1c2d3e-000{n}-4abc-8def-0123456789ab, pid 41{n}",
    ],
)
def test_results_that_differ_only_in_timings_and_ids_are_the_same(result):
    assert problem(TEST, *[(TEST, result.format(n=n)) for n in (1, 2, 3)])


@pytest.mark.parametrize("result", ["{n} failed in 0.40s", "4{n}%", "line {n}: bad", "1234567{n} bytes", "valid: {n}"])
def test_results_that_differ_otherwise_are_progress(result):
    assert not problem(TEST, *[(TEST, result.format(n=n)) for n in (1, 2, 3)])


def test_a_cycle_counts_and_edits_that_differ_do_not():
    cycle = [(EDIT, "ok"), (TEST, "1 failed")]
    assert "edit and shell" in problem(EDIT, *cycle * 3).reason
    assert problem(TEST, *cycle * 3, cycle[0])
    assert not problem(TEST, *cycle * 2, cycle[0])
    edits = [step for n in range(20) for step in ((TEST, "1 failed"), (("edit", f'{{"to": {n}}}'), "ok"))]
    assert not problem(TEST, *edits)


def test_a_reworded_label_and_a_free_form_call_are_the_same_call():
    steps = [(("Bash", json.dumps({"command": "ls", "description": f"Try {n}"})), "") for n in range(3)]
    assert problem(("Bash", '{"command": "ls"}'), *steps)
    assert problem(("patch", "*** Begin"), *[(("patch", '{"input": "*** Begin"}'), "failed")] * 3)


@pytest.mark.parametrize(
    "cycle",
    [
        [(("write_stdin", '{"chars": ""}'), "")],
        [(("shell", '{"command": "sleep 30; ls out"}'), "")],
        [(("get_job", "{}"), '{"state": "QUEUED"}')],
        [(LS, ""), (("wait", "{}"), "ok")],
    ],
)
def test_a_call_that_waits_gets_ten_times_the_limit(cycle):
    call = cycle[0][0]
    assert not problem(call, *cycle * 29, max_repeats=3)
    assert not problem(call, *cycle * 30, max_repeats=4).last_word
    assert problem(call, *cycle * 40, max_repeats=4).last_word


def test_what_a_user_says_or_shows_begins_a_new_run():
    picture = user([{"type": "image_url", "image_url": {"url": "data:"}}])
    for message in (user("Again, please."), picture):
        assert not problem(LS, *[(LS, ""), message] * 5)
    assert problem(LS, *[(LS, ""), user("<system-reminder>Mind your list.</system-reminder>")] * 3)
    assert not problem(LS, *[(LS, [{"type": "image_url", "image_url": {"url": f"data:{n}"}}]) for n in range(3)])


@pytest.mark.parametrize(("repeats", "limit", "ends"), [(4, 5, False), (5, 5, True), (2, 2, True), (99, None, False)])
def test_only_the_users_limit_ends_a_turn(repeats, limit, ends):
    assert bool(problem(LS, *[(LS, "")] * repeats, max_repeats=limit).last_word) == ends
