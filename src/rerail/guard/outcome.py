"""All that is known of a reply once it is over."""

import re

from rerail.guard.headers import Headers, header
from rerail.guard.healing import history
from rerail.guard.healing.failure import NOT_DEGENERATE, Incident
from rerail.guard.healing.reply import GuardedReply
from rerail.guard.masking import well_formed
from rerail.guard.route import Route

_REPLY_ID = re.compile(rb'"id": ?"([\w.:-]+)"')


class Outcome:
    """After an incident, making one reads the request's history, which takes milliseconds for a long one.

    `headers` and `opening` are those of the upstream's first reply.
    """

    def __init__(self, route: Route, reply: GuardedReply, headers: Headers, opening: bytes) -> None:
        self.route, self.request = route, route.request
        self.usage = reply.first.judge.count.reported
        self.denied_a_retry = reply.planner.denied
        self.concurrent = 1  # requests under way, which only a proxy knows
        own_id = _REPLY_ID.search(opening)
        named = header(route.server.headers + headers, "X-Request-Id")
        self.request_id = well_formed(named) or (own_id[1].decode() if own_id else "")

        self.incidents = reply.incidents()
        self.draft_acceptance = route.acceptance.conclude(self.usage, healthy=not self.incidents)
        self.degenerate_history = bool(self.incidents) and history.is_degenerate(
            self.request.original.body, route.policy
        )

    @property
    def failure(self) -> Incident | None:
        """The incident that makes this reply count as failed."""
        return next((incident for incident in self.incidents if incident.kind not in NOT_DEGENERATE), None)

    @property
    def prompt_tokens(self) -> int | None:
        return self.usage.prompt or next((incident.prompt_tokens for incident in self.incidents), None)
