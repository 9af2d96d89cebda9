"""The chat markup of the common model families, to template a request on our side."""

from msgspec import Struct

from rerail.guard.wire.events import Json
from rerail.tools.doctor.data import table
from rerail.tools.doctor.files import Setup


class Family(Struct, frozen=True):
    """A row of data/families.toml."""

    name: str
    mark: str
    question: str
    answer: str
    end: str
    system: str = ""
    bos: str = ""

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


class Published(Struct):
    """The template in the model's own files."""

    setup: Setup
    name: str = "the publisher's"
    bos: str = ""  # the server adds it

    def render(self, messages: list[Json]) -> str:
        return self.setup.templated(messages) or ""


Markup = Family | Published
FAMILIES = table("families", dict[str, list[Family]])["family"]
