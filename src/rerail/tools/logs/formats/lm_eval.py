"""The samples that lm-evaluation-harness writes with `--log_samples`."""

from collections.abc import Iterator

from rerail.guard.wire.events import Json
from rerail.tools.logs.formats.format import Format, id_of
from rerail.tools.logs.formats.requests import context_of
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.values import embedded


class LmEval(Format):
    name = "lm-evaluation-harness"
    needs_order = True

    def __init__(self) -> None:
        self._filters: dict[int, object] = {}  # a sample is written again for each filter

    def knows(self, record: Json) -> bool:
        return "resps" in record

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        sample = hash(repr((record.get("doc_id"), record.get("doc_hash"), record["resps"])))
        if self._filters.setdefault(sample, record.get("filter")) != record.get("filter"):
            return
        arguments = record.get("arguments") or []
        prompts = [a["arg_0"] for a in arguments.values()] if isinstance(arguments, dict) else [a[0] for a in arguments]
        for at, repeats in enumerate(record["resps"]):
            prompt = prompts[at] if at < len(prompts) else ""
            if isinstance(prompt, list) and len(prompt) == 1:  # chat messages, as JSON in a list of one
                prompt = prompt[0]
            context = context_of(embedded(prompt))
            for text in [repeats] if isinstance(repeats, str) else repeats:
                passages = [Passage("content", text, line)] if isinstance(text, str) else None  # else a likelihood
                yield Reply(line, passages, context, id_of(record, "doc_id"))
