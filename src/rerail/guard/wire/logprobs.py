"""Logprobs, which are a list of tokens, such a list under `content`, or in completions one list for each field."""

from typing import Any

from rerail.guard.wire.events import Json


def token_entries(logprobs: Any) -> list[Json]:
    """The list of tokens, or an empty one for the form of completions."""
    entries = logprobs.get("content") if isinstance(logprobs, dict) else logprobs
    return entries if isinstance(entries, list) else []


def without_last(logprobs: Any, characters: int) -> Any:
    """Drops the tokens that spell the last characters of a text."""
    tokens = [entry.get("token") for entry in token_entries(logprobs)]
    if isinstance(logprobs, dict):
        tokens = logprobs.get("tokens") or tokens
    kept = len(tokens)
    while kept and characters > 0:
        kept -= 1
        characters -= len(tokens[kept] or "")
    if not kept:
        return None
    if isinstance(logprobs, list):
        return logprobs[:kept]
    return {name: value[:kept] if isinstance(value, list) else value for name, value in logprobs.items()}
