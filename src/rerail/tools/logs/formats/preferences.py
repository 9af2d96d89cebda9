"""Preference pairs. Each side is a text, a message, or a conversation that ends in the reply."""

from collections.abc import Iterator

from rerail.guard.wire.events import Json
from rerail.tools.logs.formats.conversations import KEYS
from rerail.tools.logs.formats.format import Format, id_of, model_of
from rerail.tools.logs.history import History, as_chat, context_of
from rerail.tools.logs.reply import Reply, reply_of
from rerail.tools.logs.values import embedded

CHOSEN, REJECTED = "chosen", "rejected"
_PROMPTS = (*KEYS, "prompt", "question", "instruction", "input")


class Preferences(Format):
    name = "preference pairs"

    def matches(self, record: Json) -> bool:
        sides = _sides(record)
        return len(sides) == 2 and any(isinstance(side, str | list | dict) for side in sides.values())

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        fields = {name.casefold(): value for name, value in record.items()}
        prompt = context_of(embedded(next(filter(None, map(fields.get, _PROMPTS)), None))).messages
        for sample, side in _sides(record).items():
            if side is None:
                yield Reply(line, None, sample=sample)
                continue
            turns = _turns(embedded(side))
            history = History([] if turns and turns[0]["role"] != "assistant" else prompt)  # else it has its own
            for number, turn in enumerate(turns, 1):
                if turn["role"] == "assistant":
                    facts = {"id": id_of(record), "model": model_of(record), "followed": number < len(turns)}
                    yield reply_of(turn, line, history.context(), sample=sample, **facts)
                history.extend([turn])


def _sides(record: Json) -> Json:
    return {name.casefold(): value for name, value in record.items() if name.casefold() in (CHOSEN, REJECTED)}


def _turns(side: object) -> list[Json]:
    if isinstance(side, dict) and ("role" in side or "from" in side):
        side = [side]
    return as_chat({"messages": side if isinstance(side, list) else [{"role": "assistant", "content": side}]})[0]
