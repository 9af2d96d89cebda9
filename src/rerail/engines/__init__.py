"""The one HTTP client, and how each engine spells a retry, an abort and its figures."""

from rerail.engines.engine import Engine, Outgoing
from rerail.engines.identify import ENGINES
from rerail.engines.upstream import Upstream

__all__ = ["ENGINES", "Engine", "Outgoing", "Upstream"]
