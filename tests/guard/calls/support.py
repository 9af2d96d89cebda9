"""Histories of agents in each API, and a reviewer for one."""

import json

from rerail.guard.calls.call import Offer
from rerail.guard.calls.review import Reviewer


def chat_turn(result, name="ls", arguments="{}", id="c"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": result}]


def messages_turn(result, name, arguments, id):
    call = {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
    return [
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
    ]


def responses_turn(result, name, arguments, id):
    return [
        {"type": "function_call", "call_id": id, "name": name, "arguments": arguments},
        {"type": "function_call_output", "call_id": id, "output": result},
    ]


def ollama_turn(result, name, arguments, id):
    call = {"function": {"name": name, "arguments": json.loads(arguments)}}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": result}]


TURNS = {"chat": chat_turn, "messages": messages_turn, "responses": responses_turn, "api_chat": ollama_turn}


def user(text):
    return {"role": "user", "content": text}


def schema(required=(), **properties):
    types = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": types, "required": list(required)}


def reviewer(offer, *messages, max_repeats=None):
    return Reviewer(offer if isinstance(offer, Offer) else Offer(offer), lambda: messages, max_repeats)
