import pytest

from rerail.guard.engines.drafts import draft_gauge


@pytest.mark.parametrize(
    ("steps", "tokens", "reported", "meant"),
    [(5, 8, 5 / 7, 1), (5, 8, 2 / 7, 0.4), (3, 4, 0.6, 0.6), (1, 16, 0.3, 0.3), (0, 0, 0.6, 0.6)],
    ids=["a tree in a loop", "a tree", "a chain", "a block", "an older release"],
)
def test_sglangs_acceptance_is_a_share_of_what_could_be_accepted(steps, tokens, reported, meant):
    gauges = {"spec_accept_rate": reported, "spec_num_steps": steps, "spec_num_draft_tokens": tokens}
    page = "".join(f'sglang:{name}{{tp_rank="0"}} {value}\n' for name, value in gauges.items() if value)
    assert draft_gauge(page) == pytest.approx(meant)
