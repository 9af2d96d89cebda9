"""One guarded request of an httpx client, and what its sync and async drivers share."""

import logging
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from rerail.embed.reporting import OnIncident, log, logged_if_it_fails
from rerail.guard.exchange import Exchange
from rerail.guard.headers import decoded, encoded, unpacked
from rerail.guard.healing.failure import Incident
from rerail.guard.protocol import Answer, Head, Opened, Probe, Send, Start

_TIMEOUTS = ("connect", "read", "write", "pool")


@dataclass
class Call:
    library: ModuleType  # httpx or httpx2
    client: Any  # whose transports reach the upstream
    request: Any
    exchange: Exchange
    on_incident: OnIncident | None
    extensions: dict[str, Any] = field(default_factory=dict)  # of the upstream's response, such as its HTTP version

    @property
    def start(self) -> Start:
        return Start(str(self.request.url), decoded(self.request.headers.raw), self.request.content)

    def prepare(self, command: Send | Probe) -> tuple[Any, Any]:
        """Returns the transport and the request for a command. The client's timeouts hold for each."""
        method, extensions = "POST", self.request.extensions
        if isinstance(command, Probe):
            own = extensions.get("timeout") or {}
            timeout = {name: min(own.get(name) or command.seconds, command.seconds) for name in _TIMEOUTS}
            method, extensions = command.method, extensions | {"timeout": timeout}
        headers, body = encoded(command.headers), command.body or None
        request = self.library.Request(method, command.url, headers=headers, content=body, extensions=extensions)
        return self.client._transport_for_url(request.url), request

    def opened(self, response: Any) -> Opened:
        self.extensions = self.extensions or response.extensions
        return Opened(response.status_code, unpacked(decoded(response.headers.raw)))

    @staticmethod
    def answer(response: Any) -> Answer:
        return Answer(response.status_code, response.text, response.headers.get("Server", ""))

    def response(self, head: Head, stream: object) -> Any:
        extensions = {name: value for name, value in self.extensions.items() if name != "reason_phrase"}
        return self.library.Response(head.status, headers=encoded(head.headers), stream=stream, extensions=extensions)

    def incidents(self) -> list[Incident]:
        """Logs what happened to the finished request, and returns the incidents for `on_incident`."""
        incidents = []
        if self.exchange.unguarded:
            log.info("A request went unguarded: %s.", self.exchange.unguarded)
        with logged_if_it_fails("Summing up a reply"):
            if (self.on_incident or log.isEnabledFor(logging.INFO)) and (outcome := self.exchange.outcome()):
                incidents = outcome.incidents
        for incident in incidents:
            log.info("%s", incident)
        return incidents
