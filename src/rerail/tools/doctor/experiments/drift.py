"""An audit, which finds a fault that shifts the probabilities long before any reply fails."""

from rerail.tools.audit.report import finding
from rerail.tools.audit.result import Result
from rerail.tools.audit.run import Audit, Settings
from rerail.tools.audit.sampler import REPEATING
from rerail.tools.audit.workload import Condition
from rerail.tools.doctor.context import Experiment, ExperimentContext
from rerail.tools.doctor.findings import LIKELY, SHOWN, Cause, CauseId, Fact, NotTested

SUBJECT = "drift"
_SHORTEST, _LONGEST = 512, 4096  # tokens, of the longest prompt
_OF_THE_REST = 0.5  # of the time, since rare failures are still to be looked for
_CAUSES: dict[Condition, tuple[CauseId, ...]] = {
    "short": ("kv-quantization", "kernels"),
    "long": ("kv-quantization", "sliding-window", "chunked-prefill"),
    "cached": ("prefix-cache",),
    "load": ("concurrency",),
}


async def run(context: ExperimentContext) -> Experiment:
    if context.has_found():
        return
    seconds = context.seconds_to_confirm * _OF_THE_REST
    longest = max(_SHORTEST, min(_LONGEST, context.tokens_read_in(seconds / 20)))
    settings = Settings(context=longest, concurrency=context.concurrency, budget=seconds)
    result = await Audit(context.dialect.server, None, settings).run()
    if result.verdict == "drift":
        context.drifts_within = longest
        yield _causes(context, result)
    elif result.verdict == "consistent":
        yield Fact("Audit", f"{finding(result)}.")
    else:
        yield NotTested(SUBJECT, f"The audit was inconclusive, since {result.conclusion.doubts[0]}. Run rerail audit.")


def _causes(context: ExperimentContext, result: Result) -> list[Cause]:
    if result.place:
        possible = _CAUSES[result.place]
    elif [bias.kind for bias in result.sampler if bias.is_shown] == [REPEATING]:
        possible = ("speculation",)
    elif context.baseline.draft_acceptance is None:  # a forced low temperature makes a model repeat itself too
        possible = ("sampling", "speculation")
    else:
        possible = ("speculation", "sampling")
    first, *others = context.left_open(*possible)
    # A cause that is left only because the files rule out the others has not been shown.
    found = Cause(first, SHOWN if len(possible) == 1 else LIKELY, f"{finding(result)}.")
    return [found, *(Cause(other, LIKELY, "It would shift the probabilities in the same way.") for other in others)]
