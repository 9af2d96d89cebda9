"""A build passes only on evidence."""

import json
import re

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.guard.healing.failure import Failure
from rerail.proxy.server import listening
from rerail.tools.compare.arms import Arm
from rerail.tools.compare.figures import figures_of
from rerail.tools.compare.gate import conclusion_of, rulings_on
from rerail.tools.compare.result import Result
from rerail.tools.compare.saved import Measured
from rerail.tools.compare.workload import Settings
from rerail.tools.trials.journal import locked
from testbed.dialects import Reply
from tests.texts import ANSWER
from tests.tools.compare.test_command import FINE, LOOPS, counts, files_in, reply


def arm(marks):
    """Each mark is a sample: `.` is healthy, `x` failed, `e` ended in an error, and `-` was never sent."""
    results = {
        n: Result(arm=0, index=n, group=str(n), origin="chat", error="lost" if mark == "e" else "")
        for n, mark in enumerate(marks)
        if mark != "-"
    }
    for n in re.finditer("x", marks):
        results[n.start()].failure = Failure("loop", "repeats")
    return Measured(Arm("a", "http://a"), Settings(samples=len(marks)), results)


def status(*arms, limit=None):
    return conclusion_of(list(rulings_on(figures_of([*map(arm, arms)]), limit)), []).status


def stream(delta, reason="stop", **more):
    chunk = {"choices": [{"delta": {"content": delta}, "finish_reason": reason, **more.pop("choice", {})}], **more}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()


@pytest.mark.parametrize(
    ("arms", "limit", "expected"),
    [
        (["." * 5, "x" * 5], None, 1),
        (["." * 5, "." * 5], None, 2),
        (["." * 20, "x" * 4 + "." * 16], None, 2),
        (["." * 200, "x" * 3 + "." * 197], None, 0),
        (["x" * 40, "x" * 40], None, 1),
        (["x" * 40, "." * 40], None, 0),
        (["x" * 40], None, 1),
        (["." * 40], None, 0),
        (["." * 40], 0, 0),
        (["." * 39 + "e"], None, 2),
        (["." * 3], 0.01, 2),
        (["." * 200], 0.001, 2),
        (["." * 400], 0.01, 0),
        (["e" * 50 + "." * 950], 0.01, 2),
        (["e" * 2 + "." * 998], 0.01, 0),
        (["." * 1000, "e" * 50 + "." * 950], None, 2),
        (["." * 1000, "e" * 2 + "." * 998], None, 0),
    ],
    ids=range(17),
)
def test_the_status(arms, limit, expected):
    assert status(*arms, limit=limit) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(6, 20), st.integers(0, 200), st.sampled_from([None, 0.02]), st.booleans(), st.randoms())
def test_losing_replies_never_passes_a_build_that_fails(failed, healthy, limit, compared, random):
    marks = "x" * failed + "." * healthy
    first = ["." * len(marks)] if compared else []
    assert status(*first, marks, limit=limit) == 1
    lost = random.choice("e-")
    damaged = "".join(lost if random.random() < (0.8 if mark == "x" else 0.01) else mark for mark in marks)
    assert status(*first, damaged, limit=limit) != 0


def test_a_headline_has_the_rates_of_the_paired_samples():
    ruling, *_ = rulings_on(figures_of([arm("x" * 10 + "." * 30), arm("." * 10 + "-" * 30)]), None)
    assert "0% against 100%, or -100 points" in ruling.sentence


@pytest.mark.parametrize("reason", ["abort", "error", "repetition"])
async def test_a_reply_that_the_engine_aborted_has_failed(serving, compare, reason):
    result = await compare((await serving(stream(ANSWER, reason))).url, samples=2)
    assert (result.exit_code, counts(result.data["arms"][0])) == (1, (2, 2, 0))


async def test_a_reply_that_a_guard_healed_unasked_has_failed(serving, compare):
    server = await serving(stream(ANSWER, rerail={"kind": "loop", "action": "healed", "reason": "repeats"}), FINE)
    result = await compare(server.url, samples=3)
    assert (result.exit_code, result.data["arms"][0]["rates"]["loop"]["count"]) == (1, 1)
    assert "a guard changed 1 reply anyway" in result.stdout


@pytest.mark.parametrize(
    "unreadable",
    [
        stream(ANSWER, rerail={"kind": "loop", "action": "healed", "discarded_tokens": "many"}),
        b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: {"choices": 7}\n\ndata: [DONE]\n\n',
    ],
    ids=["note", "chunk"],
)
async def test_a_reply_that_cannot_be_read_is_not_healthy(serving, compare, unreadable):
    result = await compare((await serving(unreadable)).url, samples=2)
    assert (result.exit_code, counts(result.data["arms"][0])) == (2, (0, 0, 2))


async def test_a_loop_with_nan_logprobs_does_not_pass(serving, compare):
    server = await serving(stream(LOOPS.content, choice={"logprobs": {"content": [{"logprob": float("nan")}]}}))
    assert (await compare(server.url, samples=2)).exit_code != 0


async def test_unread_prompts_are_in_the_headline(serving, compare, home):
    (home / "p.jsonl").write_text('{"prompt": "Hi"}\n{"prompt": "Ho"}\n{"prompt": "Cut of\n')
    result = await compare((await serving(FINE)).url, "--prompts", "p.jsonl", samples=2, format="markdown")
    assert result.exit_code == 2 and "Inconclusive. No arm failed the gate, but 1 line could not" in result.stdout
    assert "2 from p.jsonl" in result.stdout and "No reply was cut" in result.stdout


async def test_wrong_answers_are_shown(serving, compare, home):
    (home / "p.csv").write_text('prompt,answer\nCapital?,"[""Paris"", ""Lutetia""]"\nAnd once?,"[""Lyon""]"\n')
    result = await compare((await serving(reply("It is Lyon."))).url, "--prompts", "p.csv", samples=2)
    (wrong,) = result.data["arms"][0]["wrong_answers"]
    assert (wrong["prompt"], wrong["expected"], wrong["answer"]) == ("p.csv:2", "Paris or Lutetia", "It is Lyon.")


async def test_a_key_that_the_server_quotes_is_masked(serving, compare, home):
    key = "0123456789abcdef" * 2
    server = await serving(Reply(f"Too many requests from {key}.", status=429))
    result = await compare(server.url, "--save", "run", samples=1, env={"RERAIL_API_KEY": key})
    assert "from [masked]" in result.stdout and key not in result.output + (home / "run").read_text()


async def test_a_busy_server_gets_its_pause(stack, compare):
    answers = [web.Response(status=429, headers={"Retry-After": "0"}) for _ in range(3)]

    async def chat(_):
        return answers.pop() if answers else web.Response(body=stream(ANSWER), content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    result = await compare(await stack.enter_async_context(listening(app)), samples=1)
    assert (result.exit_code, counts(result.data["arms"][0]), answers) == (0, (1, 0, 0), [])


async def test_a_finished_run_is_not_taken_for_a_new_one(serving, compare, home):
    server = await serving(FINE, FINE, LOOPS)
    assert (await compare(server.url, "--save", "run", samples=2)).exit_code == 0
    again = await compare(server.url, "--save", "run", samples=2)
    assert again.exit_code == 2 and "holds a finished run" in again.stderr
    assert (home / "run").stat().st_mode & 0o077 == 0


async def test_only_the_requests_that_met_an_error_are_sent_again(serving, compare, home):
    server = await serving(*[FINE] * 4, *[Reply("Down.", status=503)] * 2, FINE)
    assert (await compare(server.url, samples=6)).exit_code == 2
    assert ((await compare(server.url, samples=6)).exit_code, len(server.seen), files_in(home)) == (0, 8, [])


@pytest.mark.parametrize("save", [[], ["--save", "run"]])
async def test_an_unfinished_run_is_not_continued_on_another_checkpoint(serving, compare, save):
    server = await serving(*[FINE] * 3, Reply("Down.", status=503), LOOPS)
    server.pages["/v1/models"] = {"data": [{"id": "m", "root": "org/fp8"}]}
    await compare(server.url, *save, samples=4)
    server.pages["/v1/models"] = {"data": [{"id": "m", "root": "org/int4"}]}
    result = await compare(server.url, *save, samples=4)
    if save:
        assert result.exit_code == 2 and "replies of org/fp8, but the server now has org/int4" in result.stderr
    else:
        assert counts(result.data["arms"][0]) == (4, 4, 0)


@pytest.mark.parametrize(("later", "doubt"), [(LOOPS, "another build"), (Reply("No.", status=503), "earlier run")])
async def test_new_replies_must_bear_out_the_earlier_ones(serving, compare, later, doubt):
    server = await serving(*[FINE] * 10, *[Reply("Down.", status=503)] * 2, later)
    await compare(server.url, samples=12)
    result = await compare(server.url, "--max-rate", "50%", samples=12)
    assert result.exit_code == 2 and doubt in result.data["doubts"][-1]


async def test_two_runs_cannot_share_a_file(serving, compare, home):
    with locked(home / "run"):
        result = await compare((await serving(FINE)).url, "--save", "run", samples=1)
    assert result.exit_code == 2 and "Another run is writing" in result.stderr
