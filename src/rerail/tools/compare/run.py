"""A comparison from its arms and options to its results."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rerail.guard.wire.events import Json
from rerail.proxy import server
from rerail.report import counted
from rerail.tools.compare import saved
from rerail.tools.compare.arms import Live, Published
from rerail.tools.compare.plan import forecast
from rerail.tools.compare.result import Result
from rerail.tools.compare.saved import Header, Measured
from rerail.tools.compare.sending import GUARDING, reach, send
from rerail.tools.compare.workload import Settings, Workload, built_in, of_prompts
from rerail.tools.errors import ToolError
from rerail.tools.logs.source import Source
from rerail.tools.progress import progress
from rerail.tools.trials.prompts import Prompts


@dataclass
class Run:
    settings: Settings
    arms: list[Measured | Published]
    remarks: list[str]
    sources: list[Source]  # of the user's prompts


@dataclass
class Comparison:
    wanted: Sequence[Live | Published | Path]
    options: Json  # the settings that the user gave; the others are a saved run's, or else the usual ones
    prompts: Prompts | None
    save: Path | None
    fresh: bool
    tell: Callable[[str], None]
    _remarks: list[str] = field(default_factory=list)

    def run(self) -> Run:
        arms = [arm for item in self.wanted for arm in (saved.load(item) if isinstance(item, Path) else [item])]
        old, live = [arm for arm in arms if isinstance(arm, Measured)], [arm for arm in arms if isinstance(arm, Live)]
        published = any(isinstance(arm, Published) for arm in arms)
        if not live and (self.save or self.prompts or not old):
            raise ToolError("No arm is a server, so there is nothing to send or to save. Add a URL.")
        if self.save and self.save.resolve() in {arm.file.resolve() for arm in old if arm.file}:
            raise ToolError(f"{self.save} is an arm, and cannot take this run too. Save to another file.")

        settings = (old[0].settings if old else Settings(cut=not published)).changed(self.options)
        workload = of_prompts(settings, self.prompts) if self.prompts else built_in(settings) if live else None
        settings = workload.settings if workload else settings
        for arm in old:
            if differences := settings.differences(arm.settings):
                raise ToolError(f"{arm.file} cannot be paired with the rest: they differ in {', '.join(differences)}.")
        modes = {arm.arm.mode for arm in old} | {arm.arm.mode for arm in live}
        if published and (settings.cut or modes.intersection(GUARDING)):
            raise ToolError("A published count is of uncut replies. Compare it with runs under --no-cut and no guard.")

        sources = self.prompts.sources if self.prompts else []
        if any(source.skipped or source.problem for source in sources):
            self._remark("Some lines or files gave no prompt. The report lists them at its end.")

        new = iter(server.run(self._measure(live, workload, len(arms))) if workload else ())
        done = [next(new) if isinstance(arm, Live) else arm for arm in arms]
        return Run(settings, done, self._remarks, sources)

    async def _measure(self, live: list[Live], workload: Workload, arms: int) -> list[Measured]:
        settings = workload.settings
        async with AsyncExitStack() as stack:
            targets = await reach(live, settings.sensitivity, stack, self._remark)
            header = Header([target.arm for target in targets], settings)
            journal = stack.enter_context(saved.journal_of(header, self.save, fresh=self.fresh))
            if done := sum(not row.error for row in journal.rows):
                source = self.save or "an unfinished run of this command"
                self._remark(f"Took {counted(done, 'reply', 'replies')} from {source}. To start anew, add --fresh.")
            for sentence in forecast(settings, arms):
                self.tell(sentence)
            advance = stack.enter_context(progress("Replies", settings.samples * len(targets), done))

            def keep(result: Result) -> None:
                journal.add(result)
                advance(1)

            await send(targets, workload, journal.rows, keep)
            return saved.measured(header, journal.rows)

    def _remark(self, sentence: str) -> None:
        """Said now, and again in the report."""
        if sentence not in self._remarks:
            self._remarks.append(sentence)
            self.tell(sentence)
