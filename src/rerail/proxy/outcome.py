"""All that is known of a reply once it is over."""

from dataclasses import dataclass, field

from rerail.guard.engines.identify import Identity
from rerail.guard.healing import Incident
from rerail.guard.wire.events import Usage
from rerail.guard.wire.request import ClientRequest
from rerail.proxy.route import Route

_NO_FAILURE = ("suspect", "repeated-call")


@dataclass
class Outcome:
    ask: ClientRequest
    route: Route
    usage: Usage  # of the first attempt
    incidents: list[Incident] = field(default_factory=list)
    request_id: str = ""
    draft_acceptance: float | None = None
    denied_a_retry: bool = False
    concurrent: int = 1
    degenerate_history: bool = False

    @property
    def identity(self) -> Identity:
        return self.route.upstream.known or Identity(self.route.engine)

    @property
    def failure(self) -> Incident | None:
        """The incident that makes this reply count as failed."""
        return next((incident for incident in self.incidents if incident.failure.kind not in _NO_FAILURE), None)

    @property
    def prompt_tokens(self) -> int | None:
        return self.usage.prompt or next((incident.prompt_tokens for incident in self.incidents), None)
