"""Failures that the detector cannot see in a text: no answer, an engine that gave up, and a call made over and over."""

from rerail.guard.calls.call import ToolCall
from rerail.guard.calls.problems import stuck
from rerail.guard.detection import Prompt
from rerail.tools.logs.reply import ABORTED, Failure, Reply

_ROOM_TO_ANSWER = 24  # tokens; a request for fewer may only warm a cache or check that the server is up


def bad_ending(reply: Reply, prompt: Prompt) -> Failure | None:
    if reply.ending in ABORTED:
        return Failure(reply.line, "content", "aborted", 0, f"the engine ended the reply with {reply.ending}")
    reason = _why_empty(reply, prompt)
    return Failure(reply.line, "content", "empty", 0, reason) if reason else None


def _why_empty(reply: Reply, prompt: Prompt) -> str:
    channels = {passage.channel for passage in reply.passages or () if passage.text and not passage.text.isspace()}
    if reply.may_be_empty or reply.gap or "tool_args" in channels:
        return ""
    if reply.agent_api and reply.ending != "stop":  # an agent logs a reply in parts, and may leave some out
        return ""
    if reply.ending == "tool_calls" and not reply.unparsed:
        return "the reply ended for a tool call, but has none"
    if reply.ending == "length":
        had_room = (reply.usage.completion or _ROOM_TO_ANSWER) >= _ROOM_TO_ANSWER
        return "the reply met its token limit with no text" if had_room and not channels else ""
    has_no_answer = "content" not in channels if reply.ending == "stop" else not (channels or reply.ending)
    return "the reply has no answer" if has_no_answer and not prompt.allows_silence else ""


def call_made_again(reply: Reply) -> Failure | None:
    """Finds a reply that repeats a call which the turns before it have already made too often."""
    calls = [ToolCall(p.tool, p.text) for p in reply.passages or () if p.channel == "tool_args"]
    problem = stuck(calls, reply.context.messages, max_repeats=None) if calls else None
    return Failure(reply.line, "tool_args", problem.kind, 0, problem.reason) if problem else None
