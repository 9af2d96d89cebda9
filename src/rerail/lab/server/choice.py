"""One choice of a reply, as chat and completions write it."""

from abc import ABC, abstractmethod
from itertools import accumulate, chain, repeat
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from rerail.guard.wire.events import Json
from rerail.lab.engine.engine import Token
from rerail.lab.engine.logprobs import Logprob, logprobs_of
from rerail.lab.engine.sequence import Finish, Sequence
from rerail.lab.server.protocol import Options
from rerail.lab.server.text import Detokenizer


class Step(NamedTuple):
    id: int
    text: str
    logprobs: list[Logprob]  # of this token, and then of the likeliest


class Choice(ABC):
    prefix: ClassVar[str]  # of a reply's id
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(
        self, index: int, sequence: Sequence, tokenizer: Any, options: Options, top: int | None, *, only_echo: bool
    ) -> None:
        """`top` is how many alternatives each logprob has, or None for no logprobs."""
        self.index, self.sequence = index, sequence
        self.steps: list[Step] = []
        self.finish: Finish | None = None
        self._stop_reason: int | str | None = None
        self._tokenizer, self._options, self._top, self._only_echo = tokenizer, options, top, only_echo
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
        logprobs = [] if self._top is None else logprobs_of(token.id, token.logits, self._top)
        self.steps.append(Step(token.id, text, logprobs))

    def as_json(self, steps: list[Step]) -> Json:
        return {
            "index": self.index,
            **self._content(steps),
            "finish_reason": self.finish,
            "stop_reason": self._stop_reason,
            "token_ids": [step.id for step in steps] if self._options.return_token_ids else None,
        }

    def opening(self) -> Json | None:
        """What a stream says before the first token."""
        return None

    def about_prompt(self) -> Json:
        """The prompt's token ids and logprobs, as far as the request asked for them."""

        def entry(logprob: Logprob) -> Json:
            return {"logprob": logprob.value, "rank": logprob.rank, "decoded_token": self._tokenizer.decode(logprob.id)}

        scored = [{logprob.id: entry(logprob) for logprob in row} for row in self.sequence.prompt_logprobs]
        return {
            "prompt_logprobs": None if self.sequence.prompt_top is None or self._options.stream else [None, *scored],
            "prompt_token_ids": self.sequence.prompt if self._options.return_token_ids else None,
        }

    def _token_text(self, id: int) -> str:
        return f"token_id:{id}" if self._options.return_tokens_as_token_ids else str(self._tokenizer.decode([id]))

    @abstractmethod
    def _content(self, steps: list[Step]) -> Json:
        """The text of these steps, and their logprobs."""


class ChatChoice(Choice):
    prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self) -> Json:
        delta = {"role": "assistant", "content": ""}
        return {"index": self.index, "delta": delta, "logprobs": None, "finish_reason": None}

    def _content(self, steps: list[Step]) -> Json:
        def entry(logprob: Logprob) -> Json:
            token = self._token_text(logprob.id)
            return {"token": token, "logprob": logprob.value, "bytes": list(token.encode())}

        logprobs = None
        if self._top is not None:
            rows = (step.logprobs for step in steps)
            logprobs = {"content": [entry(own) | {"top_logprobs": [*map(entry, top)]} for own, *top in rows]}
        text = "".join(step.text for step in steps)
        if self._options.stream:
            return {"delta": {"content": text}, "logprobs": logprobs}
        return {"message": {"role": "assistant", "content": text}, "logprobs": logprobs}


class TextChoice(Choice):
    prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _content(self, steps: list[Step]) -> Json:
        start = sum(len(step.text) for step in self.steps[: len(self.steps) - len(steps)])
        if self._options.echo:
            steps = self._echoed() if self._only_echo else self._echoed() + steps
        logprobs = {
            "text_offset": list(accumulate((len(step.text) for step in steps[:-1]), initial=start)),
            "token_logprobs": [step.logprobs[0].value if step.logprobs else None for step in steps],
            "tokens": [self._token_text(step.id) for step in steps],
            "top_logprobs": [{self._token_text(id): value for id, value, _ in step.logprobs} or None for step in steps],
        }
        content = {"text": "".join(step.text for step in steps), "logprobs": None if self._top is None else logprobs}
        return content | (self.about_prompt() if start == 0 else {})

    def _echoed(self) -> list[Step]:
        """The prompt as steps. Its first token has no logprob."""
        prompt = self.sequence.prompt
        text = Detokenizer(self._tokenizer, [], replace(self._options, stop=[], skip_special_tokens=False))
        pieces = [text.feed([id], last=at == len(prompt), may_stop=False) for at, id in enumerate(prompt, 1)]
        return list(map(Step, prompt, pieces, chain([[]], self.sequence.prompt_logprobs, repeat([]))))
