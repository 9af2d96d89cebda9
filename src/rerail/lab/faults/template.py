from typing import Literal

from rerail.lab.engine.fault import Fault

# What stands before a turn, given its role, and what stands after it.
_TURNS = {
    "llama3": ("'<|start_header_id|>' ~ role ~ '<|end_header_id|>\\n\\n'", "<|eot_id|>"),
    "gemma": ("'<start_of_turn>' ~ role.replace('assistant', 'model') ~ '\\n'", "<end_of_turn>\\n"),
    "glm": ("'<|' ~ role ~ '|>\\n'", ""),
    "chatml": ("'<|im_start|>' ~ role ~ '\\n'", "<|im_end|>\\n"),
}


class Template(Fault, frozen=True):
    """Chats are rendered in another family's markup."""

    name = "template"

    family: Literal["llama3", "gemma", "glm", "chatml"] = "llama3"

    def chat_template(self) -> str:
        opening, closing = _TURNS[self.family]
        return (
            "{% macro opening(role) %}{{ " + opening + " }}{% endmacro %}"
            "{% for turn in messages %}{{ opening(turn.role) ~ turn.content ~ '" + closing + "' }}{% endfor %}"
            "{% if add_generation_prompt %}{{ opening('assistant') }}{% endif %}"
        )
