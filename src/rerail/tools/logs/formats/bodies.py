"""Whole replies of any API: bare, in a batch's output, or beside their requests as LiteLLM and gateways log them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json
from rerail.guard.wire.request import CHAT, text_of
from rerail.tools.logs.formats.format import Format, id_of, model_of
from rerail.tools.logs.formats.requests import completed, context_of
from rerail.tools.logs.formats.transcript import Transcript
from rerail.tools.logs.reply import Reply
from rerail.tools.logs.values import counts_in, embedded

_REPLY_KEYS = ("response", "result", "output", "completion", "response_body", "body")
_REQUEST_KEYS = ("request", "request_body", "body")


class ApiBodies(Format):
    name = "API replies"

    def knows(self, record: Json) -> bool:
        return _reply_in(record) is not None or _is_unanswered(record)

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        self.name = "LiteLLM" if "call_type" in record else "batch" if "custom_id" in record else ApiBodies.name
        request = next(filter(None, (_inside(record.get(key)) for key in _REQUEST_KEYS)), record)
        if (found := _reply_in(record)) is None:
            yield Reply(line, None, context_of(request), id_of(record, "custom_id"), model_of(request))
            return
        api, body = found
        transcript = Transcript(line)
        transcript.add(CODECS[api].reader().parse_whole(msgspec.json.encode(_regular(api, body))).events, line)
        transcript.describe(record, body, request)
        yield from transcript.replies(context_of(request))


def _reply_in(record: Json) -> tuple[str, Json] | None:
    for body in (record, *(_inside(record[key]) for key in _REPLY_KEYS if key in record)):
        if api := _api_of(body):
            return api, body
    return None


def _inside(value: Any) -> Json:
    """An envelope's body: OpenAI's batches have `body`, and Anthropic's `message`."""
    if not isinstance(value := embedded(value), dict):
        return {}
    inner = embedded(value.get("message" if value.get("type") == "succeeded" else "body"))
    return inner if isinstance(inner, dict) else value


def _api_of(body: Json) -> str | None:
    choices, output = body.get("choices"), body.get("output")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return CHAT if "message" in choices[0] or ("text" in choices[0] and "label" not in choices[0]) else None
    if isinstance(output, list) and (body.get("object") == "response" or _are_items(output)):
        return "/v1/responses"
    if body.get("role") == "assistant" and isinstance(body.get("content"), list) and "stop_reason" in body:
        return "/v1/messages"
    return "/api/chat" if body.get("done") is True and ("message" in body or "response" in body) else None


def _are_items(output: list[Any]) -> bool:
    return any(isinstance(item, dict) and item.get("type") in ("message", "function_call") for item in output)


def _is_unanswered(record: Json) -> bool:
    """A batch's input, or a request that failed."""
    if "custom_id" in record:
        return any(isinstance(record.get(key), dict) for key in ("body", "error", "response", "result"))
    if "call_type" in record:
        return not isinstance(record.get("response"), str) or not record["response"]
    return bool(_inside(record.get("request"))) and not any(record.get(key) for key in _REPLY_KEYS[:-1])


def _regular(api: str, body: Json) -> Json:
    """Logs are laxer than the wire: choices go without numbers, and content may come in parts."""
    body = body | {"usage": counts_in(body.get("usage"))}
    if api == "/v1/messages":
        return body | {"content": completed(body["content"])}
    if api != CHAT:
        return body
    choices = [choice | {"index": index, "logprobs": None} for index, choice in enumerate(body["choices"])]
    for choice in choices:
        if isinstance((choice.get("message") or {}).get("content"), list):
            choice["message"] = choice["message"] | {"content": text_of(choice["message"]["content"])}
    return {"choices": choices, "usage": body["usage"], "timings": body.get("timings")}
