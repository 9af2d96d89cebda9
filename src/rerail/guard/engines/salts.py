"""Cache salts of conversations. A salt evicts nothing, so a later turn without it would meet the bad blocks again."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable

_REMEMBERED = 100_000


def new_salt() -> str:
    """Never gives one twice: agents that open alike would otherwise retry into each other's blocks."""
    return f"rerail-{secrets.token_hex(16)}"


class Salts:
    def __init__(self) -> None:
        self.on_new: Callable[[str, str], None] = lambda conversation, salt: None
        self._salts: OrderedDict[str, str] = OrderedDict()
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._salts)

    def get(self, conversation: str) -> str | None:
        with self._lock:
            if conversation in self._salts:
                self._salts.move_to_end(conversation)
            return self._salts.get(conversation)

    def keep(self, conversation: str, salt: str) -> None:
        """Remembers a salt of this guard's own, and tells the others."""
        self.learn(conversation, salt)
        self.on_new(conversation, salt)

    def learn(self, conversation: str, salt: str) -> None:
        with self._lock:
            self._salts[conversation] = salt
            if len(self._salts) > _REMEMBERED:
                self._salts.popitem(last=False)
