"""A comparison from its arms and options to its results."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rerail.guard.wire.events import Json
from rerail.proxy import server
from rerail.report import Rate, counted, printable
from rerail.report.rates import ALPHA, fisher_test
from rerail.tools.compare import saved
from rerail.tools.compare.arms import Live, Published
from rerail.tools.compare.forecast import forecast
from rerail.tools.compare.result import Result
from rerail.tools.compare.saved import Header, Measured
from rerail.tools.compare.sending import GUARDING, reach, send
from rerail.tools.compare.workload import Settings, Workload, built_in, of_prompts
from rerail.tools.errors import ToolError
from rerail.tools.logs.source import Source, doubts_about
from rerail.tools.progress import progress
from rerail.tools.trials.prompts import Prompts


@dataclass
class Run:
    settings: Settings
    sources: list[Source]  # of the user's prompts
    arms: list[Measured | Published] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def warn(self, sentence: str) -> None:
        """Prints it now, and keeps it for the report."""
        if sentence not in self.warnings:
            self.warnings.append(sentence)
            print(printable(sentence), file=sys.stderr)


def run_comparison(
    wanted: Sequence[Live | Published | Path], options: Json, prompts: Prompts | None, save: Path | None, *, fresh: bool
) -> Run:
    """`options` are the settings that the user gave. The others are a saved run's, or else the usual ones."""
    arms = [arm for item in wanted for arm in (saved.load(item) if isinstance(item, Path) else [item])]
    old, live = [arm for arm in arms if isinstance(arm, Measured)], [arm for arm in arms if isinstance(arm, Live)]
    published = any(isinstance(arm, Published) for arm in arms)
    if not live and (save or prompts or not old):
        raise ToolError("No arm is a server, so there is nothing to send or to save. Add a URL.")

    settings = (old[0].settings if old else Settings(cut=not published)).changed(options)
    workload = of_prompts(settings, prompts) if prompts else built_in(settings) if live else None
    run = Run(workload.settings if workload else settings, prompts.sources if prompts else [])
    for arm in old:
        if differences := run.settings.differences(arm.settings):
            raise ToolError(f"{arm.file} cannot be paired with the rest: they differ in {', '.join(differences)}.")
    modes = {arm.arm.mode for arm in old} | {arm.arm.mode for arm in live}
    if published and (settings.cut or modes.intersection(GUARDING)):
        raise ToolError("A published count is of uncut replies. Compare it with runs under --no-cut and no guard.")
    run.doubts += doubts_about(run.sources)
    if run.doubts:
        run.warn("Some lines or files gave no prompt. The report lists them at its end.")

    new = iter(server.run(_measure(run, live, workload, len(arms), save, fresh=fresh)) if workload else ())
    run.arms = [next(new) if isinstance(arm, Live) else arm for arm in arms]
    return run


async def _measure(
    run: Run, live: list[Live], workload: Workload, arms: int, save: Path | None, *, fresh: bool
) -> list[Measured]:
    async with AsyncExitStack() as stack:
        targets = await reach(live, run.settings.sensitivity, stack, run.warn)
        header = Header([target.arm for target in targets], run.settings)
        journal = stack.enter_context(saved.journal_of(header, save, fresh=fresh))
        if done := sum(not row.error for row in journal.rows):
            source = save or "an unfinished run of this command"
            run.warn(f"Took {counted(done, 'reply', 'replies')} from {source}. To start again, add --fresh.")
        print(*forecast(run.settings, arms), sep="\n", file=sys.stderr)
        advance = stack.enter_context(progress("Replies", run.settings.samples * len(targets), done))
        earlier = len(journal.rows)
        await send(targets, workload, journal, advance)
        if done:
            run.doubts += _signs_of_another_build(header, journal.rows[:earlier], journal.rows[earlier:])
        return saved.measured(header, journal.rows)


def _signs_of_another_build(header: Header, earlier: list[Result], new: list[Result]) -> Iterator[str]:
    """A server can change its flags and keep its checkpoint, so the new replies must bear out the earlier ones."""
    if all(row.error for row in new):
        yield "every reply is from an earlier run"
    for then, now in zip(saved.measured(header, earlier), saved.measured(header, new), strict=True):
        before, after = (Rate(sum(bool(r.failure) for r in arm.replies), len(arm.replies)) for arm in (then, now))
        if after.failures and fisher_test(after, before) <= ALPHA:
            yield f"{now.arm.name} fails more often than before the run was resumed, so it may be another build"
