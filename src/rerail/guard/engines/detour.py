"""Steers a model past the start of a loop by changing one token, where it was least sure of its way."""

import re

import msgspec
from msgspec import Struct

from rerail.guard.engines.server import Server
from rerail.guard.protocol import Probing
from rerail.guard.wire import CODECS
from rerail.guard.wire.events import Json, Text
from rerail.guard.wire.logprobs import token_entries
from rerail.guard.wire.ollama import OLLAMA_PATHS
from rerail.guard.wire.request import Request

_LOOKED_AHEAD = 24  # tokens
_SECONDS = 120  # the prompt is cached, but the request may have to queue
_MOST_DOUBT = 3.0  # nats; a model that is surer than this is probably copying, and is left alone
_SHINGLE = 8
_SPECIAL = re.compile(r"<[|｜/\w]|\ufffd|^bytes:")


class _Token(Struct):
    token: str
    logprob: float | None = None
    top_logprobs: "list[_Token] | None" = None


def find_detour(server: Server, request: Request, said: str) -> Probing[str | None]:
    """Looks at how a request would continue the text `said`.

    Returns the text that leads past the loop, which is empty if the model would not enter it anyway. Returns None if
    the engine gives no logprobs, or the model has no second choice that is close to its first.
    """
    answer = yield server.probe(request.path, request.body | _greedy_with_logprobs(request), _SECONDS)
    events = CODECS[request.path].reader().whole(answer.text.encode()).events
    entries = [entry for event in events if isinstance(event, Text) for entry in token_entries(event.logprobs)]
    try:
        tokens = msgspec.convert(entries, list[_Token])
    except msgspec.ValidationError:
        return None
    if not tokens:
        return None
    if not _repeats(said, "".join(token.token for token in tokens)):
        return ""
    choices = [
        ((token.logprob or 0) - other.logprob, place, other.token)
        for place, token in enumerate(tokens)
        for other in token.top_logprobs or ()
        if other.logprob is not None and _is_another_word(other.token, token.token)
    ]
    doubt, place, word = min(choices, default=(_MOST_DOUBT, 0, ""))
    return "".join(token.token for token in tokens[:place]) + word if doubt < _MOST_DOUBT else None


def _greedy_with_logprobs(request: Request) -> Json:
    fields: Json = {"stream": False, "logprobs": True, "top_logprobs": 5}
    if request.path in OLLAMA_PATHS:
        return fields | {"options": request.body["options"] | {"temperature": 0, "num_predict": _LOOKED_AHEAD}}
    limits = {"max_tokens", *(request.body.keys() & {"max_completion_tokens", "n_predict"})}
    return fields | {"temperature": 0} | dict.fromkeys(limits, _LOOKED_AHEAD)


def _repeats(said: str, ahead: str) -> bool:
    text, starts = said + ahead, range(len(said), len(said) + len(ahead) - _SHINGLE)
    return sum(text.find(text[start : start + _SHINGLE]) < start for start in starts) > 0.7 * len(starts)


def _is_another_word(other: str, chosen: str) -> bool:
    """A part of the same word would only spell it in another way."""
    other, chosen = other.strip().lower(), chosen.strip().lower()
    return not (_SPECIAL.search(other) or chosen.startswith(other) or (chosen and other.startswith(chosen)))
