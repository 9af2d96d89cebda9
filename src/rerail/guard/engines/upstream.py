"""What has been learnt about one server behind the guard."""

from rerail.guard.engines.drafts import Drafts
from rerail.guard.engines.engine import Engine
from rerail.guard.engines.identify import ENGINES, identify
from rerail.guard.engines.salts import Salts
from rerail.guard.engines.server import Server
from rerail.guard.protocol import Probing


class Upstream:
    """`chosen` is the engine that the user named, if any."""

    def __init__(self, chosen: str | None = None) -> None:
        self.drafts = Drafts()
        self.salts = Salts()
        self.known: Engine | None = None
        self.identify_after = 0.0
        self._chosen = chosen

    @property
    def engine(self) -> Engine:
        return self.known or ENGINES[self._chosen or "generic"]()

    def identify(self, server: Server) -> Probing[Engine]:
        """Asks with each request's own key until the engine is known, so the server may start after the guard."""
        if self.known is None:
            self.known = yield from identify(server, self._chosen)
        return self.engine

    def has_served(self, now: float) -> None:
        """Notes a reply. A server that serves, but will not say what it is, is then asked only once a minute."""
        if self.known is None:
            self.identify_after = now + 60

    def forget(self) -> None:
        """The server went away, and another may come in its place."""
        self.known, self.identify_after = None, 0.0
