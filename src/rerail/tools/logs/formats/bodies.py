"""Whole replies of any API: bare, in a batch's output, or beside their requests as LiteLLM and gateways log them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json, Text
from rerail.guard.wire.request import CHAT, text_of
from rerail.tools.logs.apis import MESSAGES, api_of_reply, read_events
from rerail.tools.logs.formats.format import Format, id_of, model_of
from rerail.tools.logs.formats.transcript import Transcript
from rerail.tools.logs.history import completed, context_of
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.values import counts_in, embedded

_REPLY_KEYS = ("response", "result", "output", "completion", "response_body", "body")
_REQUEST_KEYS = ("request", "request_body", "body")


class ApiBodies(Format):
    name = "API replies"

    def matches(self, record: Json) -> bool:
        return _reply_in(record) is not None or _is_unanswered(record)

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        self.name = "LiteLLM" if "call_type" in record else "batch" if "custom_id" in record else ApiBodies.name
        request = next(filter(None, (_inside(record.get(key)) for key in _REQUEST_KEYS)), record)
        if (found := _reply_in(record)) is None:
            only_asked = record.keys().isdisjoint(("call_type", "error", *_REPLY_KEYS[:-1]))
            yield Reply(
                line, None, context_of(request), id_of(record, "custom_id"), model_of(request), only_asked=only_asked
            )
            return
        api, body = found
        transcript = Transcript(line)
        regular = _regular(api, body)
        if api == CHAT:  # so that a choice with nothing in it counts too
            transcript.add((Text("", choice=index) for index in range(len(regular["choices"]))), line)
        transcript.add(read_events(CODECS[api].reader(), regular, whole=True), line)
        transcript.describe(record, body, request)
        for reply in transcript.replies(context_of(request)):
            reply.may_be_empty |= bool(request.get("stop") or request.get("stop_sequences"))
            yield reply


def _reply_in(record: Json) -> tuple[str, Json] | None:
    for body in (record, *(_inside(record[key]) for key in _REPLY_KEYS if key in record)):
        if body and (api := api_of_reply(body)):
            return api, body
    return None


def _inside(value: Any) -> Json:
    """Unwraps an envelope: OpenAI's batches have `body`, and Anthropic's `message`."""
    if not isinstance(value := embedded(value), dict):
        return {}
    inner = embedded(value.get("message" if value.get("type") == "succeeded" else "body"))
    return inner if isinstance(inner, dict) else value


def _is_unanswered(record: Json) -> bool:
    """Whether the record is a batch's input, or a request that failed."""
    if "custom_id" in record:
        return any(isinstance(record.get(key), dict) for key in ("body", "error", "response", "result"))
    if "call_type" in record:
        return not isinstance(record.get("response"), str) or not record["response"]
    return bool(_inside(record.get("request"))) and not any(record.get(key) for key in _REPLY_KEYS[:-1])


def _regular(api: str, body: Json) -> Json:
    """Makes a logged reply as strict as one on the wire: it may lack numbers, or have its content in parts."""
    body = body | {"usage": counts_in(body.get("usage"))}
    if api == MESSAGES:
        return body | {"content": completed(body.get("content"))}
    if api != CHAT:
        return body
    choices = msgspec.convert(body["choices"], list[Json])
    for index, choice in enumerate(choices):
        choice |= {"index": index, "logprobs": None}
        match choice:
            case {"message": {"content": list(parts)} as message}:
                choice["message"] = message | {"content": text_of(parts)}
    return {"choices": choices, "usage": body["usage"], "timings": body.get("timings")}
