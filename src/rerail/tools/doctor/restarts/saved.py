"""One search and its results so far, in a file of the user's state folder. It holds no key and no private text."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct
from platformdirs import user_state_path

from rerail.tools.doctor.files.launch import Launch
from rerail.tools.doctor.files.launch_file import parse_launch
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.findings import Arm, Case, Cause
from rerail.tools.doctor.restarts.suspects import Suspect, best_lead, named, names, suspects_in, variant_of, without
from rerail.tools.errors import ToolError
from rerail.tools.trials.journal import Journal


class _Header(Struct):
    command: str  # the launch that fails
    engine: str
    suspects: list[str]
    case: Case | None  # unless it is the user's own
    variant: str = ""  # see `variant_of`
    lead: str = ""  # the suspect that is first tried alone


class Restart(Struct):
    off: int  # a bit for each suspect
    failures: int = 0
    trials: int = 0
    error: str = ""  # why the server did not start


class SavedSearch:
    """A set of suspects is stored as an integer, with one bit for each suspect of the search."""

    def __init__(self, id: str, setup: Setup, start: _Header | None = None) -> None:
        self.id, self._folder = id, user_state_path("rerail") / "restarts"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._journal = Journal(self._folder / f"{id}.jsonl", "restarts", 1, Restart)
            if start and not self._journal.header:
                self._journal.resume(msgspec.to_builtins(start))
            self.start = msgspec.convert(self._journal.header, _Header)
        except OSError as error:
            raise ToolError(f"Cannot keep the results of restarts in {self._folder}: {error.strerror}.") from None
        except msgspec.ValidationError:
            raise ToolError(f"Search {id} is not in {self._folder}. Begin again with the first launch.") from None
        variant = self.start.variant or variant_of(setup)
        self.suspects = [named(name, variant) for name in self.start.suspects]
        self.lead = next((suspect for suspect in self.suspects if suspect.name == self.start.lead), None)
        self.first = replace(parse_launch(self.start.command), engine=self.start.engine)

    @classmethod
    def begin(cls, setup: Setup, case: Case, in_files: Sequence[Cause] = ()) -> Self:
        """Starts a search, or resumes the one with the same launch and the same requests."""
        found = suspects_in(setup)
        suspects, lead = [suspect.name for suspect in found], best_lead(found, in_files)
        command = setup.launch.without_keys().script
        start = _Header(command, setup.launch.engine, suspects, None if case.private else case, variant_of(setup))
        start.lead = lead.name if lead else ""
        id = hashlib.sha256(msgspec.json.encode([command, suspects, case.bodies])).hexdigest()[:10]
        search = cls(id, setup, start)
        search.first = setup.launch  # with its keys, which a restart by us needs
        return search

    def bits(self, off: Sequence[Suspect]) -> int:
        return sum(1 << index for index, suspect in enumerate(self.suspects) if suspect in off)

    def members(self, bits: int) -> list[Suspect]:
        return [suspect for index, suspect in enumerate(self.suspects) if bits >> index & 1]

    @property
    def results(self) -> dict[int, Restart]:
        return {result.off: result for result in self._journal.rows}

    def arm(self, bits: int) -> Arm:
        name = f"restarted without {names(self.members(bits))}" if bits else "as first launched"
        return Arm(name, self.results[bits].failures, self.results[bits].trials)

    def add(self, result: Restart) -> None:
        self._journal.add(result)

    def launch(self, bits: int) -> Launch:
        return replace(without(self.first, self.members(bits)), mark=f"{self.id}-{bits:x}")

    def write_script(self, bits: int) -> Path:
        launch = self.launch(bits)
        path = self._folder / f"{launch.mark}.sh"
        try:
            path.write_text(launch.without_keys().script + "\n", "utf-8")
        except OSError as error:
            raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
        return path
