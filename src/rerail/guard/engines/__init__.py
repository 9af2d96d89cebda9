"""The one HTTP client, and how each engine spells a retry, an abort and its figures."""

from rerail.guard.engines.engine import Engine, Outgoing
from rerail.guard.engines.identify import ENGINES
from rerail.guard.engines.upstream import Upstream

__all__ = ["ENGINES", "Engine", "Outgoing", "Upstream"]
