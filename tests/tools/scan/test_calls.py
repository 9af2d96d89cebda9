"""What a scan finds in the calls of an agent."""

from tests.guard.calls.support import chat_turn, schema
from tests.tools.scan.logs import assistant, found, lines, scanned, user

TOOLS = [{"type": "function", "function": {"name": "ls", "parameters": schema(["path"], path="string")}}]
CALL = '{"name": "ls", "arguments": {"path": "."}}'


def conversation(*messages):
    return {"messages": [user("Go."), *messages], "tools": TOOLS}


def turns(*results, arguments='{"path": "."}'):
    return [message for result in results for message in chat_turn(result, "ls", arguments)]


def test_calls_that_repeat_break_their_schema_or_are_text_are_found(log):
    healthy = [turns(*"abcd"), [assistant(f"For example:\n{CALL}")]]
    failing = [turns(*"aaaa"), turns("a", arguments='{"path": 1}'), [assistant(CALL)]]
    report = scanned(log(lines(*(conversation(*run, assistant("Done.")) for run in healthy + failing))))
    assert found(report, "line", "turn", "kind") == [(3, 4, "repeated-call"), (4, 1, "invalid-call"), (5, 1, "leak")]
