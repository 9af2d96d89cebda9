"""What an experiment, a file check or a restart tells: causes, what it ruled out, and what it could not test."""

from enum import IntEnum
from typing import Literal

from msgspec import Struct

from rerail.guard.wire.events import Json

CauseId = Literal[
    "stop-set",
    "chat-template",
    "raw-completion",
    "base-model",
    "bos",
    "sampling",
    "setting-ignored",
    "overflow-fp16",
    "context-length",
    "prefix-cache",
    "concurrency",
    "speculation",
    "kv-quantization",
    "weight-quantization",
    "checkpoint-mismatch",
    "corrupt-files",
    "kernels",
    "parallelism",
    "chunked-prefill",
    "sliding-window",
    "tokenizer",
    "parser",
    "history",
    "grammar",
    "safety-check",
    "model",
]


class Strength(IntEnum):
    HINT = 1  # a risky setting, not shown to do harm; it alone is no `problem`
    LIKELY = 2  # a fault was shown and this explains it, but so might another cause
    SHOWN = 3  # an experiment singled it out, or a file is plainly wrong


class Arm(Struct, frozen=True):
    """One side of an experiment."""

    name: str
    failures: int
    trials: int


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


class Cause(Struct, frozen=True):
    id: CauseId
    strength: Strength
    evidence: str  # a sentence or two; the figures of `arms` are shown beside it
    fix: str = ""  # the exact flag, line or request change; if empty, the usual one for this cause and engine
    arms: tuple[Arm, ...] = ()
    case: Case | None = None


class Note(Struct, frozen=True):
    subject: str  # a cause's id where there is one
    reason: str


class Findings(Struct):
    causes: list[Cause] = []
    ruled_out: list[Note] = []
    not_tested: list[Note] = []
    setup: dict[str, str] = {}  # facts for the bug report, such as "Launch command"; keys already removed
    next_steps: list[Note] = []  # what to do, and the command for it: Note("Restart without …", "vllm serve …")

    def add(self, other: "Findings") -> None:
        self.causes += other.causes
        self.ruled_out += other.ruled_out
        self.not_tested += other.not_tested
        self.setup |= other.setup
        self.next_steps += other.next_steps
