import pytest

from rerail.guard.detection import Watch, detect
from rerail.guard.healing.false_alarms import FalseAlarm, LenientWatch
from tests.texts import CHINESE, CYCLE, GOOD, LOOP, REST, THOUGHT, salad

LABELS = "positive\n" * 400
HOSTS = "".join(f"Host {number} is patched, and it needs no further action.\n" for number in range(300))


def mark(text):
    found = detect(text)
    return FalseAlarm(found.kind, found.reason, "m", text[found.onset :][:240])


def read(text, *marks, step=7, model="m"):
    watch = LenientWatch(Watch, marks, model)
    findings = (watch.feed(text[start : start + step]) for start in range(0, len(text), step))
    return next(filter(None, findings), None) or watch.finish(), watch


@pytest.mark.parametrize("step", [7, 100_000])
@pytest.mark.parametrize(
    "pattern",
    [LABELS, CYCLE * 60, HOSTS, (GOOD + THOUGHT) * 9, "!" * 3000, salad(3000)],
    ids=["labels", "sentence", "counter", "passage", "flood", "garble"],
)
def test_a_marked_pattern_passes_anywhere_and_later_failures_do_not(pattern, step):
    marked = mark(GOOD + "\n" + pattern)
    for before, skipped in ((GOOD + "\n", 0), ("", 3), (REST + "\n", 31), (CHINESE + "\n", 20)):
        text = before + pattern[skipped:] + "\n" + REST
        assert detect(text) and read(text, marked, step=step)[0] is None
    found, _ = read(text + " We must try the other way round." * 90, marked, step=step)
    assert found.kind == "loop" and len(text) - 20 < found.onset < len(text) + 100
    found, _ = read(text + "<|user|>And then?", marked, step=step)
    assert (found.kind, found.onset) == ("runaway", len(text))


@pytest.mark.parametrize(
    ("marked", "other"),
    [
        (LABELS, "negative\n" * 400),
        (LABELS, "I think that the answer here is positive\n" * 100),
        (LOOP, " the boats" * 400),
        ("0" * 3000, "7" * 3000),
        (salad(3000), salad(3000, seed=2)),
    ],
    ids=range(5),
)
def test_another_failure_is_still_found(marked, other):
    assert read(GOOD + other, mark(GOOD + marked))[0] == detect(GOOD + other) is not None


def test_a_marked_marker_passes_for_its_model_only():
    marked, text = mark(GOOD + "<|user|>More?"), THOUGHT + "<|user|>" + REST
    assert read(text, marked)[0] is None
    assert read(text, marked, model="other")[0].kind == "runaway"
    assert read(text + LOOP, marked)[0].kind == "loop"


def test_marked_markup_is_not_dropped():
    text = GOOD + "<pad>" + REST
    assert read(text, mark(GOOD + LOOP))[1].noise == [(len(GOOD), len(GOOD) + 5)]
    found, watch = read(text, mark(text))
    assert not found and not watch.noise
