"""Events in, decisions out: hold, release, cut, next rung. Knows no API, socket or clock."""

from rerail.guard.failure import Incident
from rerail.guard.guard import Guard
from rerail.guard.ladder import Prefix, Retry
from rerail.guard.observer import Bystander, Observer
from rerail.guard.policy import Mode, Policy

__all__ = ["Bystander", "Guard", "Incident", "Mode", "Observer", "Policy", "Prefix", "Retry"]
