"""What a restart can switch off, and the flags for that on each engine."""

import re
from collections.abc import Iterable
from dataclasses import replace
from posixpath import dirname, join

from msgspec import Struct, structs

from rerail.tools.doctor.data import table
from rerail.tools.doctor.files.facts import Conditions, Facts
from rerail.tools.doctor.files.launch import NAMES, Launch, name_of
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import Cause, CauseId, ranked

OFTEN, SELDOM, MAY_NOT_FIT = ROUNDS = range(3)  # each is tried only if those before it cure nothing
_NEEDED_OR_HARMLESS = re.compile("|".join(NAMES.needed_or_harmless.split()))


class Suspect(Struct, eq=False, forbid_unknown_fields=True):
    """A row of data/suspects.toml, which describes the fields."""

    name: str
    cause: CauseId
    drop: str = ""
    off: dict[str, list[str]] = {}
    when: Conditions = {}
    round: int = OFTEN
    within: str = ""

    def on(self, variant: str) -> "Suspect":
        """Keeps only the settings for this variant of an engine, or else for the nearest one that has its own."""
        while variant and variant not in self.off:
            variant = variant.rpartition("-")[0]
        return structs.replace(self, off={"any": self.off.get(variant or "any", [])})

    def settings(self, launch: Launch) -> list[str]:
        folder = dirname(launch.env.get("SGLANG_OSCAR_K_ROTATION_PATH") or "")
        return [setting.replace("ROTATIONS/", join(folder, "")) for setting in self.off.get("any", ())]

    def removed_from(self, launch: Launch) -> Launch:
        return launch.without(self.drop).with_(*self.settings(launch))

    def remedy(self, launch: Launch) -> str:
        """Describes the change to the launch in words."""
        kept = launch.without(self.drop)
        dropped = [option[0] for option in launch.options if option not in kept.options]
        dropped += [name for name, value in launch.env.items() if value != kept.env[name]]
        added = launch.mask_keys(" ".join(self.settings(launch)))
        gone = ", ".join(name for name in dict.fromkeys(dropped) if name not in re.split("[ =]", added))
        return " and ".join(filter(None, (added and f"with {added}", gone and f"without {gone}")))


class _Table(Struct):
    variants: dict[str, Conditions]
    suspect: list[Suspect]


TABLE = table("suspects", _Table)


def variant_of(setup: Setup) -> str:
    """Returns the engine's name, with a suffix if this launch needs other flags than the usual ones."""
    facts = Facts(setup)
    return next((name for name, conditions in TABLE.variants.items() if facts.meet(conditions)), setup.engine)


def suspects_in(setup: Setup) -> list[Suspect]:
    """Lists the features that are on, and each flag that we know nothing of, in the order in which they are tried."""
    launch, facts, variant = setup.launch, Facts(setup), variant_of(setup)
    possible = [suspect.on(variant) for suspect in TABLE.suspect if facts.meet(suspect.when)]
    known = [suspect for suspect in possible if suspect.within or _differs(launch, suspect.removed_from(launch))]
    rest = (option[0] for option in without(launch, known).options if option in launch.options)
    unknown = [named(flag) for flag in dict.fromkeys(rest) if not _NEEDED_OR_HARMLESS.search(name_of(flag))]
    return sorted([*known, *unknown], key=lambda suspect: suspect.round)


def best_lead(suspects: list[Suspect], causes: Iterable[Cause]) -> Suspect | None:
    """Returns the suspect that would test the first of these causes that a restart can test."""
    for cause in ranked(causes):
        for suspect in suspects:
            is_meant = suspect.name == cause.lead.suspect if cause.lead.suspect else suspect.cause == cause.id
            if is_meant and not suspect.within:
                return suspect
    return None


def switches(cause: str, variant: str) -> str:
    """Lists the settings with which an engine switches off the suspects for a cause."""
    settings = (one.on(variant).settings(Launch()) for one in TABLE.suspect if one.cause == cause and not one.within)
    return ", or ".join(map(" ".join, filter(None, settings)))


def named(name: str, variant: str = "") -> Suspect:
    unknown = Suspect(name, "kernels", re.escape(name_of(name)), round=SELDOM)
    return next((suspect.on(variant) for suspect in TABLE.suspect if suspect.name == name), unknown)


def names(suspects: list[Suspect]) -> str:
    *others, last = [suspect.name for suspect in suspects]
    return f"{', '.join(others)} and {last}" if others else last


def without(launch: Launch, suspects: Iterable[Suspect]) -> Launch:
    for suspect in suspects:
        launch = suspect.removed_from(launch)
    return replace(launch, mark="")


def _differs(launch: Launch, other: Launch) -> bool:
    return (launch.flags, launch.env) != (other.flags, other.env)
