"""One request, and what became of it."""

from typing import Any

from msgspec import Struct

from rerail.guard.healing.failure import Failure
from rerail.guard.wire.events import Json, Usage


class Trial(Struct, kw_only=True, omit_defaults=True):
    content: str = ""
    reasoning: str = ""
    calls: list[tuple[str, str]] = []  # name and arguments
    logprobs: list[Any] = []  # each event's, as the API spells them
    ending: str = ""  # the server's reason, or nothing if the reply was cut, cancelled or broken
    failure: Failure | None = None
    error: str = ""  # why there is no verdict; such a trial is neither healthy nor failed
    status: int = 200  # 0 if the server did not answer
    retry_after: int | None = None  # seconds, if the server was busy and asked for a pause
    usage: Usage = Usage()  # as far as the server told it
    tokens: int = 0  # generated, and estimated if the server did not tell
    first_token_seconds: float = 0
    seconds: float = 0
    note: Json = {}  # what a guard says that it did to the reply

    @property
    def text(self) -> str:
        return self.reasoning + self.content + "".join(arguments for _, arguments in self.calls)

    @property
    def healthy(self) -> bool:
        return not self.failure and not self.error
