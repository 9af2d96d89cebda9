# ruff: noqa: SIM905  (word lists read better as strings)

import dataclasses
import subprocess
import sys
import tracemalloc
from itertools import pairwise
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail import Detector, detect
from rerail.guard.detection import KINDS, Watch
from tests.guard.detection.support import ANSWER, MIXED_SALAD, PROSE, SOUP, judge

FAILURES = {
    "loop": ANSWER + "and so on " * 100,
    "garble": ANSWER + MIXED_SALAD,
    "runaway": "Hello.\nuser\nTell me a joke, please.",
    "leak": "Hello.</think> Hello.",
}
PIECES = [
    *"""<| |> < > [ ] = # ` ``` ~~~ " ' \\ \\n \\u00 . : user assistant system final to =functions. User: Assistant:
    Q: A: <|im_end|> <|im_start|> <|end|> <|start|> <|channel|> </s> [INST] <think> </think> <tool_call>
    </tool_call> thought Human: call: f{ <ctrl <pad> <unused 7> Ġ the 好 0,""".split(),
    *(" ", "\n", "\n", "\n\n", "\ud800", "\x00", "### Instruction:", "Is that all there is?", ANSWER),
    *(MIXED_SALAD[:300], SOUP[:300], " " * 210, "So it goes on and on. " * 7),
]
texts = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
channels = st.sampled_from(["content", "content", "reasoning", "tool_args"])
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def split(text: str, rng: Random) -> list[str]:
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice((1, len(text) // 3, 2 * len(text)))))
    return [text[start:stop] for start, stop in pairwise([0, *cuts, len(text)])]


@seeded
@given(texts, channels, st.booleans(), st.integers())
def test_the_split_changes_nothing(text, channel, truncated, seed):
    def outcome(deltas):
        watch = Watch(channel=channel)
        for delta in deltas:
            watch.feed(delta)
        return watch.finish(truncated=truncated), watch.leak, watch.noise, watch.call_at

    assert outcome(split(text, Random(seed))) == outcome([text])


@seeded
@given(texts)
def test_noise_is_ordered_and_was_held_until_published(text):
    watch, sent, published = Watch(kinds=["runaway", "leak"]), 0, 0
    for fed, char in enumerate([*text, None], 1):
        if watch.feed(char) if char else watch.finish():
            break
        for start, end in watch.noise[published:]:
            assert sent <= start < end or text[start:].startswith("assistant")
        published = len(watch.noise)
        sent = max(sent, fed if watch.suspect_from is None else watch.suspect_from)
    assert all(one[1] <= other[0] for one, other in pairwise(watch.noise))


anything = st.text(st.characters(exclude_categories=()), max_size=60)


@seeded
@given(st.lists(st.tuples(anything, st.integers(1, 80)), max_size=4), anything, channels)
def test_no_string_raises_and_a_finding_is_sound(runs, prompt, channel):
    text = "".join(unit * count for unit, count in runs)
    if finding := detect(text, prompt=prompt, channel=channel, truncated=True):
        assert finding.kind in KINDS
        assert 0 <= finding.onset < finding.at <= len(text)
        assert finding.reason.isprintable()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_can_be_switched_off(kind):
    assert judge(FAILURES[kind], kinds=[kind]).kind == kind
    assert judge(FAILURES[kind], kinds=set(KINDS) - {kind}) is None


def test_a_finding_is_final():
    detector = Detector()
    finding = detector.feed(FAILURES["loop"])
    assert detector.feed(PROSE) is detector.feed("") is detector.finish() is finding
    with pytest.raises(dataclasses.FrozenInstanceError):
        finding.onset = 0


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"channel": "answer"}, "'content', 'reasoning', 'tool_args'"),
        ({"sensitivity": "max"}, "'low', 'normal', 'high'"),
        ({"kinds": ["loops"]}, "'loop', 'garble', 'runaway', 'leak'"),
        ({"markers": [""]}, "not blank"),
    ],
)
def test_a_bad_argument_is_told_what_is_valid(arguments, advice):
    with pytest.raises(ValueError, match=advice):
        Detector(**arguments)


def test_memory_does_not_grow_with_the_reply():
    detector, rng, words = Detector(), Random(0), PROSE.split()

    def memory_after(lines):
        for _ in range(lines):
            assert not detector.feed(f'  "{rng.choice(words)}_{rng.getrandbits(40):x}": "see the manual",\n')
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = memory_after(2500), memory_after(7500)
    finally:
        tracemalloc.stop()
    assert late < early + 250_000


def test_the_public_surface_is_small_and_light():
    assert [name for name in dir(Detector()) if name[0] != "_"] == ["feed", "finish", "suspect_from"]
    script = (
        "import sys; from rerail import Detector, Finding, detect;"
        " print({'socket', 'asyncio', 'aiohttp', 'typer', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
