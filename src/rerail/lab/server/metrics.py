"""The engine's figures under vLLM's names."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rerail.lab.engine.engine import Engine
from rerail.lab.faults.speculation import Speculation

_COUNTERS = {
    "prompt_tokens": "Tokens of prompts.",
    "generation_tokens": "Tokens generated.",
    "prefix_cache_queries": "Tokens looked for in the prefix cache.",
    "prefix_cache_hits": "Tokens found there.",
}
_DRAFT_COUNTERS = {
    "spec_decode_num_drafts": "Drafts.",
    "spec_decode_num_draft_tokens": "Tokens drafted.",
    "spec_decode_num_accepted_tokens": "Drafted tokens that were accepted.",
}


class Metrics(Collector):
    def __init__(self, engine: Engine) -> None:
        self.finished = Counter(stop=0, length=0, abort=0)
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        engine = self._engine
        labels, values = ["engine", "model_name"], ["0", engine.model.name]
        for name, text, value in (
            ("num_requests_running", "Requests in the batch.", len(engine.running)),
            ("num_requests_waiting", "Requests that wait for it.", len(engine.waiting)),
            ("kv_cache_usage_perc", "The share of the pages in use.", 1 - engine.pages.free / engine.pages.count),
        ):
            gauge = GaugeMetricFamily(f"vllm:{name}", text, labels=labels)
            gauge.add_metric(values, value)
            yield gauge
        speculates = any(isinstance(fault, Speculation) for fault in engine.faults)
        for name, text in (_COUNTERS | (_DRAFT_COUNTERS if speculates else {})).items():
            counter = CounterMetricFamily(f"vllm:{name}", text, labels=labels)
            counter.add_metric(values, engine.counts[name])
            yield counter
        ended = CounterMetricFamily("vllm:request_success", "Requests ended.", labels=[*labels, "finished_reason"])
        for reason, count in self.finished.items():
            ended.add_metric([*values, reason], count)
        yield ended
