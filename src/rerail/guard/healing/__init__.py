"""Events in, decisions out: hold, release, cut, next rung. Knows no API, socket or clock."""

from rerail.guard.healing.failure import Incident
from rerail.guard.healing.guard import Guard
from rerail.guard.healing.ladder import Prefix, Retry
from rerail.guard.healing.observer import Bystander, Observer
from rerail.guard.healing.policy import Mode, Policy

__all__ = ["Bystander", "Guard", "Incident", "Mode", "Observer", "Policy", "Prefix", "Retry"]
