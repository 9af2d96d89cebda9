"""A prompt that is cut without a word: the server's count of its tokens stops growing with it."""

from rerail.tools.doctor.bench import Bench
from rerail.tools.doctor.findings import Arm, Cause, Strength
from rerail.tools.doctor.fixes import widen_context
from rerail.tools.doctor.outcome import Outcome
from rerail.tools.doctor.tasks import echo

USUAL_CONTEXT = 4096  # a server that declares at least this much has a limit, and not a fault
_KEPT = 0.75  # of the tokens that the text should have


def ceiling(bench: Bench, longest: int) -> int:
    """A small context is overrun on purpose, to see whether the server says so."""
    if bench.context < USUAL_CONTEXT:
        return bench.context * 2 + 500
    if bench.engine == "ollama" and bench.context < longest:
        evidence = f"Ollama drops what does not fit in {bench.context:,} tokens without an error. Agents send more."
        bench.found(Cause("context-length", Strength.HINT, evidence, widen_context(bench.engine)))
    return min(bench.context, longest)


async def shows(bench: Bench, tokens: int, outcome: Outcome) -> bool:
    known = [earlier for earlier in bench.ordinary if earlier.case.concurrency == 1 and earlier is not outcome]
    counted = sorted(
        {(_characters(earlier), earlier.trial.usage.prompt) for earlier in known if earlier.trial.usage.prompt}
    )
    if len({count for _, count in counted}) < 3:  # it does not count, or not really
        return False
    (least, least_count), (most, most_count) = counted[0], max(counted, key=lambda pair: pair[1])
    per_character = min((most_count - least_count) / max(most - least, 1), 0.25)

    def is_cut(tried: Outcome) -> bool:
        due = least_count + (_characters(tried) - least) * per_character
        return 0 < (tried.trial.usage.prompt or 0) < _KEPT * due

    if not is_cut(outcome):
        return False
    (longer,) = await bench.ask(echo(bench.seed(), tokens * 2), bench.sampling)
    if not is_cut(longer):
        return False
    first, second = outcome.trial.usage.prompt or 0, longer.trial.usage.prompt or 0
    evidence = (
        f"The server cuts long prompts and answers as if it had not: conversations of about {tokens:,} and "
        f"{tokens * 2:,} tokens were counted as {first:,} and {second:,}."
    )
    case = outcome.exhibit if outcome.symptom else None
    arms = (Arm("too long, and cut", 2, 2),)
    bench.found(Cause("context-length", Strength.SHOWN, evidence, widen_context(bench.engine), arms, case))
    return True


def _characters(outcome: Outcome) -> int:
    return sum(len(message["content"]) for message in outcome.case.bodies[-1]["messages"])
