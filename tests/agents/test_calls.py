"""Runs that would circle or end early go on to their end."""

import json
import re
import uuid

from testbed.dialects import STREAMS, Reply
from tests.texts import ANSWER

PROMPT = "Tell me about the harbour."
NOTE = "This call was not run"


def with_new_ids(reply, request):
    """The scripted upstream always gives the same ids, and Claude Code merges the turns that share one."""
    stream = b"".join(STREAMS[request.path]([reply], request.body))
    return re.sub(rb'(?<=id":")(?=call_|msg_)', uuid.uuid4().hex[:8].encode(), stream)


async def test_a_stuck_run_goes_on_to_its_end(agent, guarded):
    same, other = agent.shell("echo >> tries; cat tides"), agent.shell("touch done")

    def model(request):  # makes the same call until it is told not to
        if (agent.folder / "done").exists():
            return Reply(ANSWER)
        return with_new_ids(Reply("Let me look.", calls=[other if NOTE.encode() in request.raw else same]), request)

    setup = await guarded(model)
    run = await agent.ask(setup.url, PROMPT)
    assert (run.status, (agent.folder / "tries").read_text()) == (0, "\n" * 3) and ANSWER in run.output
    assert [said for channel, said in agent.saved() if channel == "call"] == [same, same, same, other]
    assert [NOTE.encode() in request.raw for request in setup.seen] == [False] * 4 + [True, False]


async def test_a_run_that_insists_ends_at_the_users_limit(agent, guarded):
    same = Reply(calls=[agent.shell("echo >> tries; cat tides")])
    setup = await guarded(lambda request: with_new_ids(same, request), max_repeats=4)
    run = await agent.ask(setup.url, PROMPT)
    assert (run.status, (agent.folder / "tries").read_text()) == (0, "\n" * 4) and "I stopped here" in run.output


async def test_a_call_left_as_text_and_a_broken_one_are_run(agent, guarded):
    (name, first), second = agent.shell("touch first"), agent.shell("touch second")
    ((key, command),) = json.loads(first).items()
    markup = f"<tool_call>\n<function={name}>\n<parameter={key}>\n{command}\n</parameter>\n</function>\n</tool_call>"
    replies = Reply(f"Let me look.\n{markup}"), Reply(calls=[(name, "{}")]), Reply(calls=[second]), Reply(ANSWER)
    setup = await guarded(*replies)
    run = await agent.ask(setup.url, PROMPT)
    assert run.status == 0 and (agent.folder / "first").exists() and (agent.folder / "second").exists()
    saved = [("content", "Let me look.\n"), ("call", (name, first)), ("call", second), ("content", ANSWER)]
    assert list(agent.saved()) == saved
    assert [incident.kind for incident in await setup.incidents()] == ["leak", "invalid-call"]
