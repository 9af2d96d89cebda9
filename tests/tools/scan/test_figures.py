import pytest

from rerail.guard.detection.stray import first_fragment
from tests.texts import CHINESE, GOOD
from tests.tools.scan.logs import LOOPING, chat_reply, lines, rerail, scanned

DAY, MARCH = 86_400, 1_772_323_200


def replies(healthy, failed, **fields):
    return lines(*[chat_reply("Fine.", **fields)] * healthy, *[chat_reply(LOOPING, "length", **fields)] * failed)


def test_rates_and_a_facet_that_stands_out(log):
    path = log(replies(40, 0) + replies(30, 0, prompt_tokens=9000) + replies(23, 7, prompt_tokens=40_000))
    report = scanned(path)
    assert report["overall"] == pytest.approx(
        {"replies": 100, "failures": 7, "rate": 0.07, "low": 0.034, "high": 0.137}, abs=1e-3
    )
    by_length = {label: (row["failures"], row["replies"]) for label, row in report["rates"]["context_length"].items()}
    assert by_length == {"0–2K": (0, 40), "8–32K": (0, 30), "32–64K": (7, 30)}
    assert report["token_limit"] == {"replies": 100, "hit": 7, "failed": 7}
    (standout,) = report["standouts"]
    assert standout.startswith("All 7 failures are above 32K of context")
    assert standout in rerail("scan", path).stdout


@pytest.mark.parametrize(
    ("short", "long"), [((3, 0), (90, 7)), ((50, 0), (50, 2)), ((50, 4), (50, 7))], ids=["all long", "few", "alike"]
)
def test_nothing_stands_out_unless_the_counts_support_it(log, short, long):
    assert scanned(log(replies(*short) + replies(*long, prompt_tokens=40_000)))["standouts"] == []


def test_since_when_and_which_model(log):
    before = "".join(replies(30, 0, created=MARCH + day * DAY) for day in range(3))
    report = scanned(log(before + replies(20, 8, created=MARCH + 3 * DAY, model="int4")))
    assert {sentence.partition(":")[0] for sentence in report["standouts"]} == {
        "All 8 failures are from the model int4",
        "All 8 failures are from 2026-03-04 UTC on",
    }


def test_wasted_tokens_are_a_share_of_the_logged_count(log):
    report = scanned(log(lines(chat_reply(LOOPING, usage={"prompt_tokens": 9, "completion_tokens": 5000}))))
    assert report["wasted_tokens"] == pytest.approx(5000 * (1 - report["findings"][0]["onset"] / len(LOOPING)), abs=10)


@pytest.mark.parametrize(
    ("text", "prompt", "kind"),
    [
        (GOOD + " The pi\ufffdr.", "", "replacement character"),
        (GOOD + " It is ???? now.", "", "run of question marks"),
        (GOOD + " The har数据bour.", "", "foreign token in a word"),
        (CHINESE + "连接ность池", "", "foreign token in a word"),
        (GOOD + " The har数据bour.", "Translate 数据", None),
        (GOOD + " It is called 港 there, and takes 5μs.", "", None),
        (CHINESE + "使用Python编写", "", None),
        ("これはとてもいいですね。" * 4 + "その本です", "", None),
    ],
    ids=range(8),
)
def test_stray_fragments(text, prompt, kind):
    fragment = first_fragment(text, prompt)
    assert (fragment and fragment.kind) == kind


def test_strays_are_counted_apart(log):
    path = log(lines(chat_reply(GOOD + " The har数据bour."), chat_reply(GOOD)))
    result = rerail("scan", path)
    assert (result.exit_code, "har数据bour" in result.stdout) == (0, True)
    assert scanned(path)["fragments"]["replies"] == 1


ENGINE_LINES = {
    "vLLM": "INFO 03-01 10:00:{n:02} SpecDecoding metrics: Mean acceptance length: 2.5, Accepted: {accepted} tokens, "
    "Drafted: 1000 tokens, Avg Draft acceptance rate: {percent}%",
    "SGLang": "[2026-03-01 10:00:{n:02}] Decode batch, #running-req: 1, accept len: 2.50, accept rate: {share:.2f},",
    "llama.cpp": "draft acceptance = {share:.5f} ( {accepted} accepted /  1000 generated), mean len =  2.50",
}


def engine_log(engine, shares):
    readings = ({"n": n, "share": s, "percent": 100 * s, "accepted": round(1000 * s)} for n, s in enumerate(shares))
    return lines(*(ENGINE_LINES[engine].format(**reading) for reading in readings))


@pytest.mark.parametrize("engine", ENGINE_LINES)
def test_draft_acceptance_that_looks_like_a_loop(log, engine):
    path = log(engine_log(engine, [0.6, 0.7, 0.8, 0.99, 0.98, 1.0, 0.7]))
    (stretch,) = scanned(path)["draft_stretches"]
    assert (stretch["line"], stretch["last_line"]) == (4, 6)
    assert (stretch["acceptance"], stretch["usual"]) == pytest.approx((0.99, 0.7), abs=0.01)
    assert rerail("scan", path).exit_code == 1


def test_a_tree_of_drafts_is_measured_against_its_one_path(log):
    tree = "'speculative_num_steps': 5, 'speculative_eagle_topk': 4, 'speculative_num_draft_tokens': 8"
    readings = [f"[10:00:01] Decode batch, #running-req: 1, accept rate: {share}," for share in [0.4] * 4 + [0.71] * 4]
    (stretch,) = scanned(log(lines(f"[10:00:00] server_args={{{tree}}}", *readings)))["draft_stretches"]
    assert (stretch["line"], stretch["acceptance"]) == (6, pytest.approx(0.994))


def test_acceptance_that_is_always_high_says_nothing(log):
    report = scanned(log(engine_log("vLLM", [0.95, 0.96, 0.99, 0.99])), log(GOOD, "reply"))
    assert report["draft_stretches"] == []
