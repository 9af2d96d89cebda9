"""What an experiment, a file check or a restart can report, and how causes are ranked."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Literal, get_args

from msgspec import Struct

from rerail.guard.wire.events import Json
from rerail.report import Rate

# Of two causes with equal evidence, the one that is listed first here ranks first.
CauseId = Literal[
    "stop-set",
    "bos",
    "chat-template",
    "overflow-fp16",
    "raw-completion",
    "base-model",
    "history",
    "grammar",
    "parser",
    "prefix-cache",
    "concurrency",
    "weight-quantization",
    "rope",
    "context-length",
    "sampling",
    "kv-quantization",
    "corrupt-files",
    "checkpoint-mismatch",
    "kernels",
    "speculation",
    "parallelism",
    "chunked-prefill",
    "sliding-window",
    "tokenizer",
    "setting-ignored",
    "safety-check",
    "model",
]


class Strength(IntEnum):
    HINT = 1  # a risky setting, not shown to do harm; it alone is no `problem`
    LIKELY = 2  # a fault was shown and this explains it, but so might another cause
    SHOWN = 3  # an experiment singled it out, or a file is plainly wrong


SHOWN, LIKELY, HINT = Strength.SHOWN, Strength.LIKELY, Strength.HINT


class Arm(Struct, frozen=True):
    """One side of an experiment."""

    name: str
    failures: int
    trials: int

    @property
    def rate(self) -> Rate:
        return Rate(self.failures, self.trials)


class Case(Struct, frozen=True):
    """How to see the failure again: send `bodies` to `path` in order, and judge the reply to the last."""

    path: str
    bodies: tuple[Json, ...]
    reply: str = ""  # a bad reply that we saw
    symptom: str = ""  # a detector's kind, "empty", "endless", or "wrong" for a reply that lacks `expected`
    expected: str = ""  # text that a sound reply has, if the request has a known answer
    concurrency: int = 1  # how many must run at once; above 1, `bodies` run side by side and each reply is judged
    private: bool = False  # the text is the user's, not made up by us
    answers: tuple[str, ...] = ()  # of bodies that run side by side, what each one expects
    ends: bool = False  # a sound reply ends within its token limit; one that does not is "endless"
    whole: bool = False  # not streamed


class Lead(Struct, frozen=True):
    """What a row of the doctor's tables adds to a cause."""

    fit: int = 0  # how much the match says
    symptoms: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # the URLs of public reports
    suspect: str = ""  # what a restart should switch off to test it, if not the first suspect of its cause


class Cause(Struct, frozen=True):
    id: CauseId
    strength: Strength
    evidence: str  # a sentence or two; the figures of `arms` are shown beside it
    fix: str = ""  # the exact flag, line or request change; if empty, the usual one for this cause and engine
    arms: tuple[Arm, ...] = ()
    case: Case | None = None
    lead: Lead = Lead()


class Note(Struct, frozen=True):
    subject: str
    reason: str


class RuledOut(Note, frozen=True):
    """A cause, by its id where it has one, and the evidence against it."""


class NotTested(Note, frozen=True):
    """A cause, by its id where it has one, and why it could not be tested."""


class NextStep(Note, frozen=True):
    """What to do, and the command for it."""


class Doubt(Struct, frozen=True):
    """Why the server cannot be called clean, although no cause was shown."""

    reason: str


class Fact(Struct, frozen=True):
    """A row of the report's setup table, such as the launch command. It holds no key."""

    name: str
    value: str


class Revision(Struct, frozen=True):
    """Takes back an earlier finding, and may put a better cause in its place."""

    old: Cause | Doubt
    new: Cause | None = None


Finding = Cause | RuledOut | NotTested | NextStep | Doubt | Fact | Revision | list[Cause]


class Findings(Struct):
    causes: list[Cause] = []
    ruled_out: list[Note] = []
    not_tested: list[Note] = []
    next_steps: list[Note] = []
    doubts: list[str] = []
    setup: dict[str, str] = {}

    def add(self, *findings: Finding) -> None:
        for finding in findings:
            match finding:
                case Cause():
                    self.causes.append(finding)
                case RuledOut():
                    self.ruled_out.append(finding)
                case NotTested():
                    self.not_tested.append(finding)
                case NextStep():
                    self.next_steps.append(finding)
                case Doubt(reason):
                    self.doubts.append(reason)
                case Fact(name, value):
                    self.setup[name] = value
                case Revision(Doubt(reason)):
                    self.doubts.remove(reason)
                case Revision(Cause() as old, new):
                    self.causes.remove(old)
                    self.add([new] if new else [])
                case list():
                    self.add(*finding)


def ranked(causes: Iterable[Cause]) -> list[Cause]:
    """Sorts by strength. Of equals, one with trials of its own comes first, and then the lead that fits best."""

    def rank(cause: Cause) -> tuple[int, bool, int, int]:
        return -cause.strength, not cause.arms, -cause.lead.fit, get_args(CauseId).index(cause.id)

    return sorted(causes, key=rank)
