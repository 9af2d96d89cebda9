"""A request of the same shape and length as the user's, with none of its words."""

from typing import Any
from zlib import crc32

from rerail.tools.trials.conversation import agent_conversation

_OF_THE_PROTOCOL = ("role", "type", "model", "tool_choice", "reasoning_effort", "effort", "keep_alive", "format")
_NAMES = ("name", "id", "call_id", "tool_call_id", "tool_use_id", "tool_name", "namespace")
_SCHEMAS = ("parameters", "input_schema", "schema")
_LEFT_OUT = ("metadata", "client_metadata", "user", "images", "prompt_cache_key", "context", "logit_bias", "grammar")
_PICTURES = ("image", "image_url", "input_image")


def stand_in(value: Any, name: str = "") -> Any:
    """Replaces every text in a body. Equal texts get equal stand-ins, so requests that shared a prefix still do."""
    if name in _SCHEMAS or (name == "format" and isinstance(value, dict) and "properties" in value):
        return {"type": "object", "properties": {}}
    if name == "arguments" or (name == "input" and isinstance(value, dict)):
        return "{}" if isinstance(value, str) else {}
    if isinstance(value, dict):
        if value.get("type") in _PICTURES:
            return {"type": "input_text" if value["type"] == "input_image" else "text", "text": "A picture."}
        return {key: stand_in(item, key) for key, item in value.items() if key not in _LEFT_OUT}
    if isinstance(value, list):
        return [0 if name == "prompt" and isinstance(item, int) else stand_in(item, name) for item in value]
    if not isinstance(value, str) or name in _OF_THE_PROTOCOL:
        return value
    seed = crc32(value.encode())
    if name in _NAMES:
        return f"n{seed:08x}"
    _, *messages = agent_conversation(len(value) // 2 + 100, seed)
    return "\n".join(message["content"] for message in messages)[: len(value)]
