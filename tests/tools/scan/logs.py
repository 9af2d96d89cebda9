"""Small logs, and the commands as a user runs them."""

import json

from typer.testing import CliRunner

from rerail.cli import app
from tests.texts import CYCLE, GOOD

LOOPING = GOOD + CYCLE * 40


def rerail(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def scanned(*arguments, stdin=None):
    result = rerail("scan", *arguments, "--format", "json", stdin=stdin)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def lines(*records):
    return "".join((r if isinstance(r, str) else json.dumps(r, ensure_ascii=False)) + "\n" for r in records)


def found(report, *fields):
    return [tuple(finding[field] for field in fields) for finding in report["findings"]]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def chat_reply(text, reason="stop", prompt_tokens=100, **more):
    choices = [{"message": assistant(text), "finish_reason": reason}]
    return {"id": "c1", "model": "glm", "choices": choices, "usage": {"prompt_tokens": prompt_tokens}} | more


def claude_says(id, block, usage=None, **more):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    message = {"id": id, "model": "glm", "content": [block], "stop_reason": None, "usage": usage}
    return {"type": "assistant", "message": message, "session_id": "s"} | more


def claude_hears(content, **more):
    return {"type": "user", "message": user(content), "session_id": "s"} | more


def tool_use(id, **arguments):
    return {"type": "tool_use", "id": id, "name": "Bash", "input": arguments}


def tool_result(id, text):
    return [{"type": "tool_result", "tool_use_id": id, "content": text}]
