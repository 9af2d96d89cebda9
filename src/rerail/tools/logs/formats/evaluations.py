"""What evaluation harnesses and serving benchmarks write."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.logs.formats.format import Format, id_of
from rerail.tools.logs.history import as_chat, context_of, texts_of
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.values import count_of, embedded


class LmEval(Format):
    """The samples that lm-evaluation-harness writes with `--log_samples`."""

    name, mark = "lm-evaluation-harness", "resps"
    needs_order = True

    def __init__(self) -> None:
        self._filters: dict[int, object] = {}  # a sample is written again for each filter

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        responses = msgspec.convert(record["resps"], list[str | list[Any]])
        sample = hash(repr((record.get("doc_id"), record.get("doc_hash"), responses)))
        if self._filters.setdefault(sample, record.get("filter")) != record.get("filter"):
            return
        arguments = msgspec.convert(record.get("arguments") or [], dict[str, Json] | list[list[Any]])
        rows = [[row.get("arg_0")] for row in arguments.values()] if isinstance(arguments, dict) else arguments
        for repeats, row in zip_longest(responses, rows[: len(responses)]):
            prompt = row[0] if row else ""
            if isinstance(prompt, list) and len(prompt) == 1:  # chat messages, as JSON in a list of one
                prompt = prompt[0]
            context = context_of(embedded(prompt))
            for text in [repeats] if isinstance(repeats, str) else repeats:
                passages = [Passage("content", text, line)] if isinstance(text, str) else None  # else a likelihood
                yield Reply(line, passages, context, id_of(record, "doc_id"))


class SimpleEvals(Format):
    """The `*_allresults.json` of simple-evals. A conversation's place in the list is its id."""

    name, mark = "simple-evals", "convos"

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        for index, turns in enumerate(msgspec.convert(record["convos"], list[list[Json] | None])):
            *prompt, last = as_chat({"messages": turns or []})[0] or [{}]  # earlier assistant turns are examples
            passages = [Passage(*text, line) for text in texts_of(last)] if last.get("role") == "assistant" else None
            yield Reply(line, passages, context_of(prompt), index)


class ServingBenchmark(Format):
    """The detailed results of vLLM's and SGLang's serving benchmarks. A reply's place in the list is its id."""

    name, mark = "serving benchmark", "generated_texts"

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        keys = ("generated_texts", "input_lens", "output_lens", "errors")
        columns = msgspec.convert([record.get(key) or [] for key in keys], list[list[Any]])
        for index, (text, prompt, completion, error) in enumerate(zip_longest(*columns)):
            passages = None if error else [Passage("content", text_of(text), line)]
            usage = Usage(count_of(prompt), count_of(completion))
            yield Reply(line, passages, id=index, model=text_of(record.get("model_id")), usage=usage)
