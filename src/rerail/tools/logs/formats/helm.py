"""HELM's `scenario_state.json`."""

from collections.abc import Iterator

import msgspec

from rerail.guard.wire.events import Json
from rerail.tools.logs.formats.format import Format, id_of, model_of, object_at
from rerail.tools.logs.history import context_of
from rerail.tools.logs.reply import Reply, ending_of, reply_of
from rerail.tools.logs.values import time_of


class Helm(Format):
    name, mark = "HELM", "request_states"

    def read(self, record: Json, line: int) -> Iterator[Reply]:
        for state in msgspec.convert(record["request_states"], list[Json]):
            request, result = object_at(state, "request"), object_at(state, "result")
            context, id = context_of(request), id_of(object_at(state, "instance"))
            completions = msgspec.convert(result.get("completions") or [], list[Json])
            is_scored = bool(request.get("echo_prompt"))  # then a completion is the prompt, with its likelihood
            if is_scored or not completions:
                yield Reply(line, None, context, id, only_asked=is_scored)
                continue
            for sample, completion in enumerate(completions):
                yield reply_of(
                    {"content": completion.get("text"), "thinking": completion.get("thinking")},
                    line,
                    context,
                    id=id,
                    model=model_of(request),
                    time=time_of(result.get("request_datetime")),
                    ending=ending_of(object_at(completion, "finish_reason").get("reason")),
                    sample=sample if completions[1:] else None,
                    may_be_empty=bool(request.get("stop_sequences")) or request.get("max_tokens") == 1,
                )
