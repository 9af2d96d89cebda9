"""A stand-alone script that reproduces the failure: `script.py`, with the case as data.

The script checks known answers, endings and crossed text as the doctor does, but has a few lines in place of the
detectors. Those were set on half of 110 model-labelled replies of SmolLM2-135M. On the other half, in rerail 0.1.0,
they saw 30 of 43 failures (7 of 14 for garble), and objected to none of 12 healthy replies. They objected to 4 of 511
ordinary replies of larger models, and to 21 when looking for garble.
"""

import math
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from pprint import pformat

from rerail.guard.masking import keys_in, masked, masked_json
from rerail.guard.wire.events import Json
from rerail.tools.doctor.findings import Case, Cause, NextStep
from rerail.tools.doctor.outcome import DEGENERATE, DISTINCT_ENDING, hangs_up, nouns_in
from rerail.tools.doctor.repro.stand_in import stand_in
from rerail.tools.trials.server import Server
from rerail.tools.writing import replacing

_PLACE = "CASE: dict[str, Any] = {}"
_BAD_TEXT = 120  # characters
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 1000


def write_repro(path: Path, causes: Sequence[Cause], server: Server, *, private: bool = False) -> NextStep:
    """Writes the script for the first cause that has a case. The user's text goes in only if `private`."""
    cause = next((cause for cause in causes if cause.case), None)
    if not cause or not (case := cause.case):
        return NextStep("No script was written", "No request failed, so there is nothing to reproduce.")
    withheld = case.private and not private
    data = _data(cause, case, server, withheld=withheld)
    script = files(__name__).joinpath("script.py").read_text("utf-8")
    script = re.sub(r"  # (?:noqa|type):.*", "", script)
    source = script.replace(_PLACE, f"CASE = {pformat(data, width=113, sort_dicts=False)}")
    with replacing(path) as file:
        file.write(source.encode())
    caveat = ", with made-up text in place of yours, so it may not fail; --private keeps yours" if withheld else ""
    return NextStep(f"Reproduce it{caveat}", f"python3 {path}")


def _data(cause: Cause, case: Case, server: Server, *, withheld: bool) -> Json:
    """Returns the script's CASE, in plain values whose `repr` is nothing but a literal."""
    keys = keys_in(server.client.headers.items())
    answers = case.answers or (case.expected,) * len(case.bodies)
    requests = [
        {
            "body": masked_json(stand_in(body) if withheld else body, keys) | {"stream": not case.whole},
            "expected_words": sorted(nouns_in(answer)) if case.expected else [],
            "canary": answer[-DISTINCT_ENDING:] if case.concurrency > 1 else "",
            "hangs_up": case.concurrency > 1 and hangs_up(index),
        }
        for index, (body, answer) in enumerate(zip(case.bodies, answers, strict=True))
    ]
    rate = max((arm.failures / arm.trials for arm in cause.arms if arm.failures), default=0.3)
    replies = len(requests) if case.concurrency > 1 else 1
    is_telling = case.symptom in DEGENERATE and not withheld
    return {
        "finding": cause.id if withheld else masked(f"{cause.id}: {cause.evidence}", keys),
        "url": str(server.client.url),
        "path": case.path,
        "model": server.model,
        "rounds": min(max(math.ceil(3 / rate / replies), _FEWEST_ROUNDS), _MOST_ROUNDS),  # sees it 19 times in 20
        "at_once": case.concurrency,
        "symptom": str(case.symptom),
        "must_end": case.ends,
        "bad_text": masked(case.reply, keys)[-_BAD_TEXT:] if is_telling and len(case.reply) > 20 else "",
        "requests": requests,
    }
