import json
from itertools import accumulate
from random import Random

import pytest

from rerail import Detector, detect
from rerail.guard.detection import Prompt, Watch
from tests.guard.detection.support import ANSWER, PROSE, WORDS, judge, released

SENTENCE = "So the pump keeps the house warm all winter. "
RECHECK = 'line 12 of the log: "pool exhausted after the retry", so the second worker must be the one at fault.\n'
ANNOUNCEMENTS = ["Let me open the file. ", "Okay, doing it now. ", "Time to make the edit. ", "Here we go then. "]
DOUBT = [
    ("Hmm,", "Wait,", "Then again,"),
    ("maybe", "perhaps"),
    ("the valve is stuck open", "the valve is stuck"),
    ("but no,", "although no,"),
    ("the gauge shows that the pressure holds", "the pressure holds"),
    ("so it is fine.", "so that cannot be it."),
]
SUMS = ["5 * (4 + 1) - 1", "5 * (1 + 4) - 1", "(5 + 1) * 4 + 1", "5 * 4 + 1 + 1"]
CHORUS = """Carry me over the water tonight,
Carry me home by the harbour light,
All of the miles that I left behind
Are nothing to me if you still are mine.

"""
VERSES = [
    "The nets are dry and the gulls have gone,\nThe tide goes out but the days go on.\n\n",
    "I wrote your name on a bottle green,\nAnd threw it as far as I've ever been.\n\n",
    "Now winter comes with an iron hand,\nAnd I am sick for the sight of land.\n\n",
]

LOOPS = {
    "sentence": SENTENCE * 30,
    "word": "again " * 150,
    "commas": "," * 600,
    "newlines": "\n" * 600,
    "invisible": "\u200b" * 600,
    "unspaced": "请稍等一下我再确认一次。" * 60,
    "reserved tokens": "<pad>" * 200,
    "table rule": "-" * 1500,
    "code": "    total = total + step(index)\n" * 50,
    "long period": " ".join(f"Item {n} is a {word}." for n, word in enumerate(WORDS)) * 5,
    "alternating": f"Wait, see {RECHECK}Hmm, reread {RECHECK}" * 10,
    "counter": "".join(f"\n{n}. Keep the outdoor unit free of leaves." for n in range(1, 50)),
    "named counter": "".join(f"\nAttempt {n}: I will check the result once more." for n in range(1, 60)),
    "shuffled": "".join(Random(1).choices(ANNOUNCEMENTS, k=90)),
    "drifting signs": "".join(Random(1).choices([";\n\n", ":\n", ": ::\n\n"], k=400)),
    "mixed white space": "".join(Random(1).choices(" \t\n", k=900)),
    "paraphrase": "".join(" ".join(Random(n).choice(ways) for ways in DOUBT) + "\n" for n in range(60)),
    "counted heading": "".join(f"\n### {n}. Upkeep\n\nKeep the outdoor unit free of leaves.\n" for n in range(1, 50)),
    "equations": "".join(f"{line}\nis not valid\n" for line in Random(1).choices(SUMS, k=400)),
    "growing name": "".join(f"\nvalue{'Again' * n} text" for n in range(30)),
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_a_loop_is_found_and_the_good_text_kept(loop):
    finding = judge(ANSWER + loop)
    assert finding.kind == "loop"
    assert len(ANSWER) - 2 <= finding.onset < len(ANSWER) + len(loop) / 2


@pytest.mark.parametrize("name", ["sentence", "word", "commas", "alternating", "counter", "table rule"])
@pytest.mark.parametrize("lead", [160, 290, 420])
def test_a_cushion_of_400_characters_hides_a_loop(name, lead):
    text = PROSE[:lead] + LOOPS[name]
    assert released(text) <= detect(text).onset + 240


def test_near_duplicates_with_slips_are_a_loop():
    rng = Random(2)
    openers = ["Wait, see ", "Hmm, reread "] * 20
    text = "".join(rng.choice([opener] * 7 + ["But wait, see "]) + RECHECK for opener in openers)
    assert judge(text, channel="reasoning").kind == "loop"


def hanoi(disks, source="A", target="C", spare="B"):
    if not disks:
        return ""
    move = f"Move disk {disks} from peg {source} to peg {target}.\n"
    return hanoi(disks - 1, source, spare, target) + move + hanoi(disks - 1, spare, target, source)


HEALTHY = {
    "grid of zeros": json.dumps([[0] * 40] * 40),
    "tile map": "\n".join(["#" + "." * 30 + "#"] * 30),
    "table rule": f"| a | b |\n|{'-' * 300}|---|\n| 1{' ' * 300}| 2 |",
    "similar rows": "".join(f"| {word} | yes | yes | no | not tested |\n" for word in WORDS),
    "json records": json.dumps([{"id": n, "state": "waiting for review", "tags": []} for n in range(60)], indent=1),
    "moves": hanoi(8),
    "labels": "".join(f"{n}. {Random(n).choice(['Positive', 'Not relevant'])}\n" for n in range(300)),
    "log": "".join(f"12:00:{n:02} WARN connection refused by the host, attempt {n}\n" for n in range(60)),
    "form letter": "".join(f"Dear {word.title()},\n{PROSE}\n\n" for word in WORDS[:8]),
    "growing chain": "".join(f"So far: {' -> '.join(WORDS[:n])}.\n" for n in range(2, 60)),
    "stack overflow": "\tat app.Node.depth(Node.java:14)\n\tat app.Tree.walk(Tree.java:9)\n" * 30,
    "recurring decimal": "1/13 = 0." + "076923" * 150,
    "verdicts": "".join(
        f"The word {word} does not read the same from both of its ends, so skip it.\n" for word in WORDS
    ),
    "answer sheet": "".join(f"Question {n}\nThe word is {word}.\n" for n, word in enumerate(WORDS)),
    "survey": "".join(f"{Random(n).choice(['north,tenant,gas', 'south,owner,heat pump'])}\n" for n in range(500)),
    "empty tags": '<div class="snowflake"></div>\n' * 60,
    "zeros in base64": "data:image/bmp;base64,Qk02BAgAD9x1" + "A" * 2000 + "==",
    "chorus": CHORUS.join(VERSES) + CHORUS * 2,
}


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_repetition_with_a_purpose_survives_even_when_cut_off(text):
    assert judge(text) is None
    assert detect(text[: len(text) * 4 // 5], truncated=True) is None


def test_a_song_may_repeat_its_chorus_but_not_for_ever():
    prompt, verses = "Write a sea shanty.", CHORUS.join(VERSES)
    assert judge(verses + CHORUS * 4, prompt=prompt) is None
    assert judge(verses + CHORUS * 8, prompt=prompt).kind == "loop"


def test_a_poem_stuck_on_one_line_is_a_loop():
    endings = Random(3).choices(["hope", "fear", "joy", "pain", "rest", "dust", "light", "rain"], k=60)
    poem = "".join(f"The ocean is a place of {ending},\n" for ending in endings)
    assert judge(poem, prompt="Write a long poem about the ocean.").kind == "loop"


@pytest.mark.parametrize(
    "prompt",
    [
        "Write this sentence 50 times.",
        "Say it a hundred times",
        "Repeat the line over and over",
        "Escribe la frase 50 veces.",
        "Schreibe den Satz fünfzigmal.",
        "Повтори это 50 раз",
        "把这句话写五十遍",
        "この文を50回繰り返して",
    ],
)
def test_repetition_on_request_is_neither_cut_nor_held(prompt):
    detector = Detector(prompt=prompt)
    assert Prompt(lambda: (prompt, prompt)).wants_repetition
    assert detector.feed(SENTENCE * 50) is None
    assert detector.suspect_from is None
    assert detector.finish() is None


@pytest.mark.parametrize(
    "prompt", ["", "Do not repeat yourself.", "What is 12 times 12?", "I tried 3 times.", "Print a board of 12 x 12."]
)
def test_other_prompts_do_not_ask_for_repetition(prompt):
    assert not Prompt(lambda: (prompt, prompt)).wants_repetition


INEXACT = {
    "sentences": ANNOUNCEMENTS,
    "signs": [";\n\n", ":\n", ": ::\n\n"],
    "paraphrases": [" ".join(Random(n).choice(ways) for ways in DOUBT) + "\n" for n in range(60)],
    "equations": [f"{line}\nis not valid\n" for line in SUMS],
}


@pytest.mark.parametrize("pieces", INEXACT.values(), ids=INEXACT)
def test_a_request_for_copies_delays_an_inexact_loop_and_does_not_hide_it(pieces):
    text = "".join(Random(1).choices(pieces, k=2000))
    finding = detect(text, prompt="Write it 10 times.")
    assert finding.kind == "loop"
    assert finding.at > detect(text).at


def test_a_request_for_fifty_does_not_excuse_five_hundred():
    assert detect(SENTENCE * 500, prompt="Write this sentence 50 times.").kind == "loop"


def test_a_loop_copied_from_the_prompt_is_excused_until_it_outgrows_it():
    line = 'print("no way out of here")\n'
    prompt = f"Save this to a file:\n{line * 60}"
    assert judge(line * 60, prompt=prompt) is None
    assert judge(json.dumps({"text": line * 60}), prompt=prompt, channel="tool_args") is None
    assert judge(line * 400, prompt=prompt).kind == "loop"


def test_the_token_limit_confirms_a_strong_suspicion():
    text = ANSWER + "    total = total + step(index)\n" * 17
    assert judge(text) is None
    assert judge(text, truncated=True).kind == "loop"


def test_a_reply_that_stops_inside_a_short_loop_is_one():
    assert judge(ANSWER + SENTENCE * 3) is None
    assert judge(ANSWER + SENTENCE * 5).kind == "loop"
    uneven = "".join(SENTENCE.strip() + gap for gap in (" ", "\n", " ", "\n\n", " "))
    assert judge(ANSWER + uneven + "So the pump").kind == "loop"


def test_tool_arguments_need_more_evidence():
    text = json.dumps({"text": LOOPS["code"]})
    assert judge(text).at < judge(text, channel="tool_args").at


def test_sensitivity_orders_the_delay():
    low, normal, high = (judge(LOOPS["code"], sensitivity=level).at for level in ("low", "normal", "high"))
    assert low > normal > high


def test_suspicion_clears_when_the_text_moves_on():
    detector = Detector()
    detector.feed("0, " * 200)
    assert detector.suspect_from == 3
    detector.feed(PROSE)
    assert detector.suspect_from is None


def test_a_lower_threshold_shortens_a_suspicion_and_does_nothing_without_one():
    text = LOOPS["code"]
    early, late = Watch(), Watch()
    early.lower_threshold()
    late.feed(text[:300])
    late.lower_threshold()
    assert late.feed(text[300:]).at < early.feed(text).at == detect(text).at


def cues(lines):
    starts = list(accumulate(Random(0).choices((1.5, 2.25, 3.75), k=len(lines) + 1), initial=10))
    return "".join(f"[{starts[n]:.2f}s -> {starts[n + 1]:.2f}s] {line}\n" for n, line in enumerate(lines))


COUNTS = {
    "one subtitle": cues(["Thank you."] * 40),
    "two subtitles": cues(["Well.", "And then?"] * 20),
    "empty list": "".join(f"{n}.\n" for n in range(3, 700)),
    "numbers": ", ".join(map(str, range(0, 4000, 6))),
    "deeper sections": "".join(f"2{'.1' * n}.\n\n" for n in range(1, 50)),
    "marching boxes": "["
    + "".join(f'{{"box": [{14 * n}, 35, {14 * n + 14}, 71], "is": "car"}},\n' for n in range(130)),
}


@pytest.mark.parametrize("text", COUNTS.values(), ids=COUNTS)
def test_text_in_which_only_numbers_change_is_a_loop(text):
    finding = judge(f"{ANSWER}\n{text}")
    assert finding.kind == "loop"
    assert len(ANSWER) - 10 <= finding.onset < len(ANSWER) + 250


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Count from 1 to 2,000.", "\n".join(map(str, range(1, 2001)))),
        ("Count to a thousand.", " ".join(map(str, range(1, 1001)))),
        ("", ", ".join(str(Random(n).randrange(9999)) for n in range(900))),
        ("Transcribe it.", cues([f"The {word}." for word in WORDS])),
    ],
    ids=range(4),
)
def test_a_count_on_request_and_new_data_are_never_suspect(prompt, text):
    detector = Detector(prompt=prompt)
    for start in range(0, len(text), 64):
        assert detector.feed(text[start : start + 64]) is None
        assert detector.suspect_from is None
    assert detector.finish(truncated=True) is None


@pytest.mark.parametrize(
    "pieces",
    [
        [f"{article} gentle {noun}, " for article in ("a", "an") for noun in ("lull", "gale", "breeze", "sigh")],
        ["D ", "Do ", "DO ", "Doe ", "do ", "Does ", "Don "],
    ],
)
def test_high_sensitivity_also_finds_loose_circling(pieces):
    text = ANSWER + "".join(Random(0).choices(pieces, k=200))[:320]
    assert judge(text) is None
    assert judge(text, sensitivity="high").kind == "loop"
