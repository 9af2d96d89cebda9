"""The chat markup of the common model families, to template a request on our side."""

from typing import NamedTuple

from rerail.guard.wire.events import Json
from rerail.tools.doctor.files import Setup


class Family(NamedTuple):
    name: str
    mark: str  # one token in this family's vocabulary, and several in any other
    bos: str
    question: str
    answer: str  # what opens the assistant's turn
    end: str  # and what closes it
    system: str = ""  # if it has none, the text joins the first question

    def render(self, messages: list[Json]) -> str:
        """Writes a prompt for the next reply, without BOS."""
        prompt, carried = "", ""
        for message in messages:
            text = message["content"]
            if message["role"] == "assistant":
                prompt += self.answer + text + self.end
            elif message["role"] == "user":
                prompt, carried = prompt + self.question.format(carried + text), ""
            elif self.system:
                prompt += self.system.format(text)
            else:
                carried = text + "\n\n"
        return prompt + self.answer


class Published(NamedTuple):
    """The template in the model's own files."""

    setup: Setup
    name: str = "the publisher's"
    bos: str = ""  # the server adds it

    def render(self, messages: list[Json]) -> str:
        return self.setup.templated(messages) or ""


Markup = Family | Published


def _by_role(name: str, mark: str, bos: str, header: str, end: str) -> Family:
    user, assistant, system = (header.format(role) for role in ("user", "assistant", "system"))
    return Family(name, mark, bos, user + "{}" + end, assistant, end, system + "{}" + end)


_GEMMA, _TURN_END = "<start_of_turn>", "<end_of_turn>\n"
FAMILIES = (
    _by_role("ChatML", "<|im_start|>", "", "<|im_start|>{}\n", "<|im_end|>\n"),
    _by_role("Llama 3", "<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>"),
    Family("Gemma", _GEMMA, "<bos>", _GEMMA + "user\n{}" + _TURN_END, _GEMMA + "model\n", _TURN_END),
    _by_role("GLM", "<|observation|>", "[gMASK]<sop>", "<|{}|>\n", ""),
    _by_role("harmony", "<|channel|>", "", "<|start|>{}<|message|>", "<|end|>"),
    _by_role("Phi-3", "<|assistant|>", "", "<|{}|>\n", "<|end|>\n"),
    Family("Mistral", "[INST]", "<s>", "[INST] {}[/INST]", "", "</s>"),
    Family(
        "DeepSeek", "<｜User｜>", "<｜begin▁of▁sentence｜>", "<｜User｜>{}", "<｜Assistant｜>", "<｜end▁of▁sentence｜>"
    ),
)
