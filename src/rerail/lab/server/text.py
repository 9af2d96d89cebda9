"""Tokens to text as they come, up to a stop string."""

from typing import Any

from rerail.lab.server.protocol import Options

_LONGEST_CHARACTER = 4  # in bytes, and so in tokens


class Detokenizer:
    def __init__(self, tokenizer: Any, prompt: list[int], options: Options) -> None:
        self.stopped_by: str | None = None
        self._tokenizer, self._options = tokenizer, options
        self._stops = [options.stop] if isinstance(options.stop, str) else options.stop
        self._before = prompt[-_LONGEST_CHARACTER:]  # some tokenizers drop the space of a token that stands first
        self._pending: list[int] = []
        self._held = ""  # what may yet turn out to be a stop string

    def feed(self, tokens: list[int], *, last: bool, may_stop: bool) -> str:
        """The text that is now certain."""
        self._pending += tokens
        known, text = self._decode(self._before), self._decode(self._before + self._pending)
        if text.endswith("\ufffd") and len(self._pending) < _LONGEST_CHARACTER and not last:
            return ""
        if text != known:
            self._before = self._pending
        self._pending = []
        text = self._held + text[len(known) :]
        if may_stop and (found := [(text.index(stop) + len(stop), stop) for stop in self._stops if stop in text]):
            end, self.stopped_by = min(found)
            return text[: end if self._options.include_stop_str_in_output else end - len(self.stopped_by)]
        certain = len(text) if last else max(0, len(text) + 1 - max(map(len, self._stops), default=1))
        self._held = text[certain:]
        return text[:certain]

    def _decode(self, tokens: list[int]) -> str:
        skip = self._options.skip_special_tokens
        return str(self._tokenizer.decode(tokens, skip_special_tokens=skip, clean_up_tokenization_spaces=False))
