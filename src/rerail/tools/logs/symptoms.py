"""Failures that the detector cannot see in a text: no answer, an engine that gave up, and a bad call."""

from rerail.guard.calls.call import Offer, ToolCall
from rerail.guard.calls.problems import invalid, stuck
from rerail.guard.calls.review import Reviewer
from rerail.guard.detection import Prompt
from rerail.guard.masking import Excerpt, masked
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


def bad_call(reply: Reply) -> Failure | None:
    """Finds what the guard would: a call that is made once too often, breaks its schema, or is left as text."""
    context, passages = reply.context, reply.passages or ()
    offer = Offer.of_tools(context.tools)
    if calls := [ToolCall(p.tool, p.text) for p in passages if p.channel == "tool_args"]:
        # A log may lack some tools, and the schema of a free-form one is not its own.
        known = [call for call in calls if call.name in offer.schemas and not _is_free_form(offer.schemas[call.name])]
        problem = stuck(calls, context.messages, max_repeats=None)
        problem = problem or (None if reply.truncated or reply.gap else invalid(known, offer))
        return Failure(reply.line, "tool_args", problem.kind, 0, masked(problem.reason)) if problem else None
    if not passages or not offer.schemas or reply.unparsed or reply.truncated:
        return None
    last = passages[-1]
    review = Reviewer(offer, lambda: context.messages).of_text(last.text, allows_bare=last.channel == "content")
    if review.start is None:
        return None
    excerpt = Excerpt(last.text, review.start).sides()
    return Failure(last.line, last.channel, "leak", review.start, review.leak, *excerpt)


def _is_free_form(schema: object) -> bool:
    return isinstance(schema, dict) and schema.get("required") == ["input"]
