"""How causes are ranked."""

from itertools import permutations

from rerail.tools.doctor.findings import HINT, LIKELY, SHOWN, Arm, Case, Cause, Findings
from rerail.tools.doctor.result import Result

ARMS = (Arm("as served", 5, 5),)


def ranking(experiments=(), files=(), restarts=()):
    result = Result(Findings([*experiments]), Findings([*restarts]), Findings([*files]))
    return [cause.id for cause in result.causes]


def test_the_order_in_which_causes_were_found_does_not_matter():
    causes = [
        Cause("sampling", SHOWN, "", arms=ARMS),
        Cause("speculation", LIKELY, "", arms=ARMS),
        Cause("kv-quantization", LIKELY, ""),
        Cause("kernels", LIKELY, ""),
        Cause("stop-set", HINT, "", arms=ARMS),
    ]
    for order in permutations(causes):
        assert ranking(order) == [cause.id for cause in causes]


def test_the_files_break_a_tie_between_experiments_but_do_not_outrank_them():
    tried = [Cause("context-length", LIKELY, "", arms=ARMS), Cause("kv-quantization", LIKELY, "")]
    read = [Cause("stop-set", LIKELY, ""), Cause("setting-ignored", SHOWN, ""), Cause("kv-quantization", HINT, "")]
    assert ranking(tried, read) == ["kv-quantization", "context-length", "setting-ignored", "stop-set"]


def test_a_cure_by_restart_comes_first_and_ends_the_guesses_at_that_failure():
    case = Case("/v1/completions", ({},))
    tried = [Cause("stop-set", SHOWN, "", arms=ARMS), Cause("model", LIKELY, "", case=case), Cause("bos", LIKELY, "")]
    assert ranking(tried, restarts=[Cause("kernels", SHOWN, "", arms=ARMS, case=case)]) == ["kernels", "stop-set"]
