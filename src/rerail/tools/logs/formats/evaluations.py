"""What evaluation harnesses and serving benchmarks write.

lm-evaluation-harness repeats a generation for each filter, and it is counted once. Reasoning that its `think_end_token`
removed is not in the file. Some of simple-evals' evaluations save only the extracted answer.
"""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.logs.formats.format import Format, id_of
from rerail.tools.logs.history import as_chat, context_of
from rerail.tools.logs.reply import Passage, Reply, reply_of
from rerail.tools.logs.values import count_of, embedded

_SCORE = re.compile(r"-\d+\.\d+(?:e-?\d+)?")  # a log-likelihood, which the harness saves as a string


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
        rows = [[*row.values()] for row in arguments.values()] if isinstance(arguments, dict) else arguments
        for repeats, row in zip_longest(responses, rows[: len(responses)]):
            prompt = row[0] if row else ""
            if isinstance(prompt, list) and len(prompt) == 1:  # chat messages, as JSON in a list of one
                prompt = prompt[0]
            context = context_of(embedded(prompt))
            texts = [repeats] if isinstance(repeats, str) else repeats
            for sample, text in enumerate(texts):
                reply = Reply(line, None, context, id_of(record, "doc_id"), sample=sample if texts[1:] else None)
                has_settings = any(isinstance(argument, dict) for argument in row or ())  # as a generation has
                reply.only_asked = isinstance(text, list) or (not has_settings and bool(_SCORE.fullmatch(str(text))))
                if isinstance(text, str) and not reply.only_asked:
                    reply.passages = [Passage("content", text, line)]
                yield reply


class SimpleEvals(Format):
    """The `*_allresults.json` of simple-evals. A conversation's place in the list is its id."""

    name, mark = "simple-evals", "convos"

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        for index, turns in enumerate(msgspec.convert(record["convos"], list[list[Json] | None])):
            prompt, samples = as_chat({"messages": turns or []})[0], list[Json]()
            while prompt and prompt[-1]["role"] == "assistant":  # earlier assistant turns are examples
                samples.insert(0, prompt.pop())
            context = context_of(prompt)
            for sample, message in enumerate(samples):
                yield reply_of(message, line, context, id=index, sample=sample if samples[1:] else None)
            if not samples:
                yield Reply(line, None, context, index)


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
