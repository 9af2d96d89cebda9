"""The detailed results of vLLM's and SGLang's serving benchmarks. A reply's place in the list is its id."""

from collections.abc import Iterator
from itertools import zip_longest

from rerail.guard.wire.events import Json, Usage
from rerail.guard.wire.request import text_of
from rerail.tools.logs.formats.format import Format
from rerail.tools.logs.reply import Passage, Reply
from rerail.tools.logs.values import count_of


class ServingBenchmark(Format):
    name = "serving benchmark"

    def knows(self, record: Json) -> bool:
        return "generated_texts" in record

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        columns = (record.get(key) or () for key in ("generated_texts", "input_lens", "output_lens", "errors"))
        for index, (text, prompt, completion, error) in enumerate(zip_longest(*columns)):
            passages = None if error else [Passage("content", text_of(text), line)]
            usage = Usage(count_of(prompt), count_of(completion))
            yield Reply(line, passages, id=index, model=text_of(record.get("model_id")), usage=usage)
