"""What a reader must know to interpret the figures."""

from collections.abc import Iterator, Sequence

from rerail.report import BUCKETS, counted, percent
from rerail.tools.compare.arms import Published
from rerail.tools.compare.figures import Figures, pairs_of
from rerail.tools.compare.saved import Measured
from rerail.tools.compare.workload import Settings

_MANY_UNFINISHED = 0.2


def notes_on(settings: Settings, arms: Sequence[Figures]) -> Iterator[str]:
    first = arms[0]
    if any(isinstance(arm.source, Published) for arm in arms):
        yield (
            "Warning: the workloads differ. A published count comes from other prompts, sampling and token limits, "
            "which alone can explain a difference. Only length-limited replies are compared with it."
        )
    if settings.few_prompts:
        yield f"The figures hold only for the {counted(settings.distinct or 0, 'prompt')} that you gave."
    for arm in arms:
        if isinstance(arm.source, Measured):
            yield from _on_an_arm(arm.name, arm.source)
            if arm is not first and isinstance(first.source, Measured):
                yield from _on_a_pair(first.name, first.source, arm.name, arm.source)
    if settings.suites and {bucket for arm in arms for bucket in arm.by_length} == {BUCKETS[0]}:
        yield "Every context was under 2K tokens, and some faults show only in long ones: try --suite agent."


def _on_an_arm(name: str, arm: Measured) -> Iterator[str]:
    replies = arm.replies
    unfinished = sum(reply.length_limited and not reply.failure for reply in replies)
    if unfinished > _MANY_UNFINISHED * len(replies):
        yield (
            f"{name}: {percent(unfinished / len(replies))} of the replies met the token limit with nothing wrong yet. "
            "A higher --max-tokens may show more."
        )
    if arm.arm.mode == "off" and (changed := sum(bool(reply.guard_action) for reply in replies)):
        yield f"{name}: a guard changed {counted(changed, 'reply', 'replies')} anyway. Those count as failed."
    failed = [reply.group for reply in replies if reply.failure]
    if not arm.settings.suites and not arm.settings.few_prompts and len(failed) > 2 * len(set(failed)):
        yield f"{name}: its {len(failed):,} failures come from {counted(len(set(failed)), 'prompt')}."


def _on_a_pair(first_name: str, first: Measured, name: str, arm: Measured) -> Iterator[str]:
    pairs = pairs_of(first, arm)
    if 0 < len(pairs) < max(len(first.replies), len(arm.replies)):
        yield f"{name} is compared on the {counted(len(pairs), 'sample')} to which {first_name} replied too."
    if pairs and arm.arm.changes != first.arm.changes and all(one.text == other.text for one, other in pairs):
        yield f"{name} gave exactly the same replies as {first_name}. Servers ignore fields that they do not know."
