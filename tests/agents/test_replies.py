"""What the agents make of the guard's replies: what they save, run, and ask next."""

import json
import socket

import pytest

from rerail.guard.healing.planner import MAX_RETRIES
from testbed.dialects import Reply
from tests.texts import ANSWER, CYCLE, GOOD, LOOP, REST, THOUGHT, TWO_LINES

CHAT = "/v1/chat/completions"
PROMPT = "Tell me about the harbour."
only_codex = pytest.mark.parametrize("agent", ["codex"], indirect=True)


def is_cut_at_the_loop(text):
    return text.startswith(GOOD) and (GOOD + CYCLE * 3).startswith(text)


async def test_an_agent_has_only_loopback_and_nothing_of_our_environment(agent, guarded, monkeypatch):
    monkeypatch.setenv("OUTSIDE", "leaked")
    setup = await guarded(Reply(calls=[agent.shell('echo "$OUTSIDE$HOME" > seen')]), Reply(ANSWER))
    await agent.ask(setup.url, PROMPT)
    assert (agent.folder / "seen").read_text() == f"{agent.home}\n"
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert setup.seen[0].headers["Authorization"] == "Bearer dummy"


async def test_a_healthy_reply_is_saved_as_it_was(agent, guarded):
    setup = await guarded(Reply(GOOD, THOUGHT))
    run = await agent.ask(setup.url, PROMPT)
    assert run.status == 0 and GOOD in run.output
    assert list(agent.saved()) == [("reasoning", THOUGHT), ("content", GOOD)]
    assert len(setup.seen) == 1 and not await setup.incidents()


async def test_a_healed_reply_is_saved_as_one_text(agent, guarded):
    setup = await guarded(Reply(GOOD + LOOP, THOUGHT, hangs=True), Reply(REST))
    run = await agent.ask(setup.url, PROMPT)
    first, retry = setup.seen
    assert await first.was_aborted() and retry.path == CHAT and retry.body["continue_final_message"]
    kept = retry.prefill["content"].rpartition("</think>")[2]
    assert is_cut_at_the_loop(kept)
    assert list(agent.saved()) == [("reasoning", THOUGHT), ("content", kept + REST)]
    assert run.status == 0 and kept + REST in run.output


async def test_a_loop_in_reasoning_is_saved_short_and_with_an_answer(agent, guarded):
    setup = await guarded(Reply(reasoning=THOUGHT + TWO_LINES * 200, hangs=True), Reply(ANSWER), keep_sampling=True)
    run = await agent.ask(setup.url, PROMPT)
    (channel, thought), answer = agent.saved()
    assert channel == "reasoning" and thought.startswith(THOUGHT) and (THOUGHT + TWO_LINES * 3).startswith(thought)
    assert (run.status, answer) == (0, ("content", ANSWER))


async def test_a_healed_call_is_run_and_its_result_comes_back(agent, guarded):
    bad, good = agent.shell(f"touch bad; echo {LOOP}"), agent.shell("expr 271 '*' 331 | tee product")
    setup = await guarded(Reply("Let me look.", THOUGHT, [bad]), Reply(calls=[good]), Reply(ANSWER))
    run = await agent.ask(setup.url, PROMPT)
    first, retry, following = setup.seen
    assert (run.status, retry.path, following.path) == (0, CHAT, first.path)
    assert (agent.folder / "product").read_text() == f"{271 * 331}\n" and not (agent.folder / "bad").exists()
    result = (following.body.get("messages") or following.body["input"])[-1]
    assert str(271 * 331) in json.dumps(result) and CYCLE.encode() not in following.raw
    assert list(agent.saved()) == [
        ("reasoning", THOUGHT),
        ("content", "Let me look."),
        ("call", good),
        ("content", ANSWER),
    ]


@only_codex
async def test_a_healed_call_finds_its_namespace(agent, guarded):
    bad, good = agent.shell(f"echo {LOOP}"), ("goals__create_goal", '{"objective": "Mend the pier."}')
    done = ("goals__update_goal", '{"status": "complete"}')  # or it would work on without end
    setup = await guarded(Reply(calls=[bad]), Reply(calls=[good]), Reply(calls=[done]), Reply(ANSWER))
    run = await agent.ask(setup.url, PROMPT)
    call, result = (item for item in setup.seen[2].body["input"] if "call_id" in item)
    assert (run.status, call["namespace"], call["name"]) == (0, "goals", "create_goal")
    assert json.loads(result["output"])["goal"]["objective"] == "Mend the pier."


@only_codex
async def test_a_healed_free_form_call_is_run(agent, guarded):
    patch = "*** Begin Patch\n*** Add File: tides\n+High at noon.\n*** End Patch\n"
    bad, good = agent.shell(f"echo {LOOP}"), ("apply_patch", json.dumps({"input": patch}))
    setup = await guarded(Reply(calls=[bad]), Reply(calls=[good]), Reply(ANSWER))
    run = await agent.ask(setup.url, PROMPT, "--model", "gpt-5.5")  # a model that it does not know gets no such tool
    (offered,) = (tool["function"] for tool in setup.seen[1].body["tools"] if tool["function"]["name"] == "apply_patch")
    assert "*** Begin Patch" in json.dumps(offered)
    assert run.status == 0 and (agent.folder / "tides").read_text() == "High at noon.\n"
    assert list(agent.saved()) == [("call", ("apply_patch", patch)), ("content", ANSWER)]


async def test_a_stopped_reply_is_saved_without_its_loop(agent, guarded):
    setup = await guarded(Reply(GOOD + LOOP, hangs=True), Reply(REST), mode="stop")
    run = await agent.ask(setup.url, PROMPT)
    (channel, kept), *later = agent.saved()
    assert channel == "content" and is_cut_at_the_loop(kept)
    if agent.name == "claude":  # asks the model to go on
        assert (run.status, later) == (0, [("content", REST)])
        assert kept.encode() in setup.seen[1].raw and setup.seen[1].path == "/v1/messages"
    else:  # fails the turn
        assert (run.status, later, len(setup.seen)) == (1, [], 1) and "max_output_tokens" in run.output


@pytest.mark.parametrize(
    ("good", "requests"),
    [(GOOD, {"claude": 4, "codex": 1}), ("", {"claude": 2, "codex": 6})],
    ids=["after good text", "with nothing good"],
)
async def test_an_agent_gives_up_on_an_engine_that_always_fails(agent, guarded, good, requests):
    setup = await guarded(Reply(good + LOOP if good else "!" * 20_000, hangs=True))
    run = await agent.ask(setup.url, PROMPT)
    own = [request for request in setup.seen if request.path != CHAT]
    assert (run.status, len(own)) == (1, requests[agent.name])
    assert len(own) < len(setup.seen) <= len(own) * (1 + MAX_RETRIES)
    saved = [text for _, text in agent.saved()]
    if good:
        assert len(saved) == len(own) and all(map(is_cut_at_the_loop, saved))
    else:
        assert not saved and "nothing good" in run.output
