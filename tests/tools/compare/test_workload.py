import pytest

from rerail.tools.compare.answers import is_right
from rerail.tools.compare.arms import parse_arms
from rerail.tools.compare.result import Result
from rerail.tools.compare.saved import Measured
from rerail.tools.compare.suites import SUITES, drawn
from rerail.tools.compare.workload import Settings, of_prompts
from rerail.tools.trials.journal import digest
from rerail.tools.trials.prompts import Prompts


@pytest.mark.parametrize(
    ("reply", "expected", "right"),
    [
        ("12 boxes of 100 make 1,200.", "1200", True),
        ("It is 1200, less 5, so 1195.", "1200", False),
        ("**Answer:** 42.0, as 6 * 7 shows", "42", True),
        (r"So \boxed{-3} after 2 steps", "First subtract.\n#### -3", True),
        ("Pages 10-3", "-3", False),
        ("结果是42。", "42", True),
        ("<think>Perhaps 7", "7", False),
        ("<think>Perhaps 7</think>No idea.", "7", False),
        ("Not B. The answer is (C), and not D.", "C", True),
        ("It is B. A good question!", "B", True),
        ("The capital is new\nyork.", "New York", True),
        ("A comparison", "Paris", False),
        ("Lima or Cusco? Answer: Cusco", "Lima", False),
        ("", "4", False),
        ("There are 7 days in a week, each of 24 hours.", "7", True),
        ("It ended in 1945, after 6 years.", "1945", True),
        ("12 boxes, each of 1,000, make 12000 (12 × 1000).", "12000", True),
        ("A spider has eight legs.", "8", True),
        ("Yes. There is no doubt about it.", "no", False),
        ("There is no doubt: yes.", "Yes", True),
        ("It is not Paris. The capital is Lyon.", "Paris", False),
        ("It is AC/DC.", "AC/DC", True),
        (r"\boxed{\text{Paris}}", "Paris", True),
        (r"\boxed{\frac{3}{4}}", "3", False),
        (r"\boxed{\frac{1}{2}}", "1/2", True),
        (r"So \boxed{0.5}, from 2 halves.", r"Halve it: \boxed{\dfrac{1}{2}}.", True),
        (r"The answer is $2\sqrt{2}$.", r"\sqrt{8}", True),
        ("The answer is 3/4.", "3", False),
        ("As 10/2 is 5, each gets 5.", "5", True),
        (r"\boxed{1 + x^2}", "x^2+1", True),
    ],
)
def test_a_reply_is_right_by_the_answer_that_it_settles_on(reply, expected, right):
    assert is_right(reply, [expected]) == right


def test_an_arm_is_the_first_with_its_changes():
    texts = ["http://a:1,temperature=0,model=org/m:q4", 'stop=["x, y"] name=With stops', "http://b:2 mode=heal"]
    first, changed, other = (live.arm for live in parse_arms(texts, "usual", None))
    assert (changed.name, changed.url, changed.model) == ("With stops", first.url, "org/m:q4")
    assert changed.changes == {"temperature": 0, "stop": ["x, y"]}
    assert (other.name, other.model, other.mode, other.changes) == ("b:2 mode=heal", "usual", "heal", {})


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_varies_with_its_seed_alone(suite):
    def prompts(seed):
        return [digest(drawn([suite], index, seed, 2048)[0]) for index in range(40)]

    assert prompts(1) == prompts(1) != prompts(2) and len(set(prompts(1))) > 30


def test_the_turns_of_a_session_share_a_prefix_and_a_group():
    (first, group), (last, same), (_, other) = (drawn(["agent"], index, 1, 16_384) for index in (0, 3, 4))
    history = first.body["messages"][:-1]
    assert last.body["messages"][: len(history)] == history != last.body["messages"][:-1] and group == same != other


def test_a_cut_reply_has_its_length_estimated_in_the_servers_own_tokens():
    told, cut = (Result(arm=0, index=n, group="", origin="", prompt_estimate=1500) for n in range(2))
    told.prompt_tokens = 2250
    assert Measured(None, Settings(), {0: told, 1: cut}).context_of(cut) == 2250


def test_a_smaller_sample_begins_a_larger_one_which_uses_every_prompt_alike(home):
    (home / "prompts.txt").write_text("".join(f"Question {n}\n" for n in range(20)))
    few, many = (of_prompts(Settings(samples=n), Prompts([home / "prompts.txt"])) for n in (5, 40))
    origins = [many.at(index)[0].origin for index in range(40)]
    assert [few.at(index)[0].origin for index in range(5)] == origins[:5] and not few.settings.differences(
        many.settings
    )
    assert origins[:20] == origins[20:] and len(set(origins)) == 20
