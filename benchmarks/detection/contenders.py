"""rerail and its peers behind one interface, all with their default settings."""

from collections.abc import Callable, MutableMapping
from hashlib import sha256
from importlib.metadata import version
from typing import NamedTuple

from degen_guard import DegenGuard
from simurg import Simurg

from rerail import Detector, Finding


class Alarm(NamedTuple):
    at: int
    finding: Finding | None = None

    @property
    def is_leak(self) -> bool:
        """A leak is only noted: it stops nothing."""
        return bool(self.finding and self.finding.kind == "leak")


Contender = Callable[[dict, list[str]], Alarm | None]
DELTA = 4


def deltas(text: str) -> list[str]:
    return [text[start : start + DELTA] for start in range(0, len(text), DELTA)]


def settings(row: dict) -> dict:
    return {"channel": row.get("channel", "content"), "prompt": row.get("prompt") or "", "model": row.get("model", "")}


def rerail(row: dict, stream: list[str], sensitivity: str = "normal") -> Alarm | None:
    detector = Detector(**settings(row), sensitivity=sensitivity)
    for fed, delta in enumerate(stream, 1):
        if finding := detector.feed(delta):
            return Alarm(fed * DELTA, finding)
    finding = detector.finish(truncated=row.get("truncated", False))
    return finding and Alarm(finding.at, finding)


def degen_guard(row: dict, stream: list[str]) -> Alarm | None:
    guard = DegenGuard()
    for fed, delta in enumerate(stream, 1):
        if guard.feed(delta)[0]:
            return Alarm(fed * DELTA)
    return None


def simurg(row: dict, stream: list[str]) -> Alarm | None:
    monitor = Simurg()
    for fed, delta in enumerate(stream, 1):
        if monitor.feed(delta).state == "corrupt":
            return Alarm(fed * DELTA)
    return Alarm(len(row["text"])) if monitor.finish().state == "corrupt" else None


PEERS: dict[str, Contender] = {"llm-degen-guard": degen_guard, "simurg": simurg}


def ask_once(answers: MutableMapping[str, Alarm | None], peer: str, row: dict, stream: list[str]) -> Alarm | None:
    key = f"{peer} {version(peer)} {sha256(ascii(row['text']).encode()).hexdigest()}"
    if key not in answers:
        answers[key] = PEERS[peer](row, stream)
    return answers[key]
