"""One choice of a reply, as chat and completions write it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from rerail.guard.wire.events import Json
from rerail.lab.engine.engine import Token
from rerail.lab.engine.sequence import Finish, Sequence
from rerail.lab.server.protocol import Options
from rerail.lab.server.text import Detokenizer

_LEAST_LOGPROB = -9999.0


class Scored(NamedTuple):
    token: str
    logprob: float  # NaN is written as null


class Step(NamedTuple):
    id: int
    text: str
    offset: int
    scores: list[Scored]  # of this token, and then of the likeliest


class Choice(ABC):
    prefix: ClassVar[str]  # of a reply's id
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, index: int, sequence: Sequence, tokenizer: Any, options: Options, top: int | None) -> None:
        """`top` is how many alternatives each logprob has, or None for no logprobs."""
        self.index, self.sequence = index, sequence
        self.steps: list[Step] = []
        self.finish: Finish | None = None
        self._stop_reason: int | str | None = None
        self._tokenizer, self._options, self._top = tokenizer, options, top
        self._text = Detokenizer(tokenizer, sequence.prompt, options)

    def add(self, token: Token) -> None:
        self.finish, sampling = token.finish, self.sequence.sampling
        hidden = self.finish == "stop" and not self._options.include_stop_str_in_output
        may_stop = len(self.steps) >= sampling.min_tokens
        text = self._text.feed([] if hidden else [token.id], last=bool(self.finish), may_stop=may_stop)
        if self._text.stopped_by:
            self.finish, self._stop_reason, self.sequence.aborted = "stop", self._text.stopped_by, True
        elif token.id in sampling.stop_token_ids:
            self._stop_reason = token.id
        offset = self.steps[-1].offset + len(self.steps[-1].text) if self.steps else 0
        self.steps.append(Step(token.id, text, offset, self._scores(token)))

    def as_json(self, steps: list[Step]) -> Json:
        return {
            "index": self.index,
            **self._content("".join(step.text for step in steps)),
            "logprobs": None if self._top is None else self._logprobs(steps),
            "finish_reason": self.finish,
            "stop_reason": self._stop_reason,
            "token_ids": [step.id for step in steps] if self._options.return_token_ids else None,
        }

    def opening(self) -> Json | None:
        """What a stream says before the first token."""
        return None

    def _scores(self, token: Token) -> list[Scored]:
        if self._top is None:
            return []
        logprobs = token.logits.log_softmax(0).clamp(min=_LEAST_LOGPROB)
        ids = [token.id, *logprobs.topk(self._top).indices.tolist()]
        return [Scored(self._token_text(id), float(logprobs[id])) for id in ids]

    def _token_text(self, id: int) -> str:
        return f"token_id:{id}" if self._options.return_tokens_as_token_ids else str(self._tokenizer.decode([id]))

    @abstractmethod
    def _content(self, text: str) -> Json: ...

    @abstractmethod
    def _logprobs(self, steps: list[Step]) -> Json: ...


class ChatChoice(Choice):
    prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self) -> Json:
        delta = {"role": "assistant", "content": ""}
        return {"index": self.index, "delta": delta, "logprobs": None, "finish_reason": None}

    def _content(self, text: str) -> Json:
        if self._options.stream:
            return {"delta": {"content": text}}
        return {"message": {"role": "assistant", "content": text}}

    def _logprobs(self, steps: list[Step]) -> Json:
        def entry(scored: Scored) -> Json:
            return scored._asdict() | {"bytes": list(scored.token.encode())}

        return {"content": [entry(step.scores[0]) | {"top_logprobs": [*map(entry, step.scores[1:])]} for step in steps]}


class TextChoice(Choice):
    prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _content(self, text: str) -> Json:
        return {"text": text}

    def _logprobs(self, steps: list[Step]) -> Json:
        return {
            "text_offset": [step.offset for step in steps],
            "token_logprobs": [step.scores[0].logprob for step in steps],
            "tokens": [step.scores[0].token for step in steps],
            "top_logprobs": [dict(step.scores) for step in steps],
        }
