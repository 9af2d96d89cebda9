from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail import Detector, detect
from rerail.guard.detection import Prompt, Watch
from tests.guard.detection.support import ANSWER, FOREIGN, MIXED_SALAD, PROSE, WORDS, judge, salad, stream

LOOP = "So the pump keeps the house warm all winter. " * 60
RUNAWAY = "Hello!<|im_end|>\nTell me a joke."
TURNS = "Hello." + "".join(f"\nUser: What is a {word}?\nAssistant: Word {n} is {word}." for n, word in enumerate(WORDS))
TEMPLATE = "Like so:\n" + "".join(f"<|im_start|>user\n{word}<|im_end|>\n" for word in WORDS)
LONG_SALAD = salad(WORDS + FOREIGN * 3, length=12_000)


@pytest.mark.parametrize("channel", ["content", "reasoning", "tool_args"])
@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "",
        PROSE,
        "".join(f"- Step {n}: check that the {word} is in place.\n" for n, word in enumerate(WORDS)),
        f"<think>\n{ANSWER}\n</think>\n\n{PROSE}",
        f"Each turn ends in `<|im_end|>`.\n```\n<|user|>\n```\n{PROSE}",
    ],
)
def test_a_healthy_reply_never_reads_the_prompt(text, channel, truncated):
    read = Mock()
    assert stream(Watch(prompt=Prompt(read), channel=channel), text, 4, truncated=truncated) is None
    read.assert_not_called()


def test_detectors_that_share_a_prompt_read_it_once():
    read = Mock(return_value=("Be brief. Hi.", "Hi."))
    prompt = Prompt(read)
    assert Detector(prompt=prompt).feed(LOOP).kind == "loop"
    assert Watch(prompt=prompt).feed(MIXED_SALAD).kind == "garble"
    assert detect(RUNAWAY, prompt=prompt).kind == "runaway"
    read.assert_called_once()


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        (RUNAWAY, "Why does AutoTokenizer.from_pretrained raise OSError here?"),
        (RUNAWAY, "Why is my tokenizer slow?"),
        (RUNAWAY, "Is the chat template to blame?"),
        (TURNS, "Close the dialog when the chatbot answers."),
        (TURNS, "Write a function that turns this transcript into interview questions."),
        (TURNS, "Fix this: const currentUser: Account = load()"),
        (MIXED_SALAD, "Parse this space-separated file and sum the second column."),
        (MIXED_SALAD, "Why does my terminal show gibberish?"),
        (MIXED_SALAD, "为什么输出乱码？"),
        (LOOP, "Write a fix for this test. I have tried so many times."),
        (LOOP, "Write a fix for this test, I have tried 100 times"),
        (LOOP, "Write a script that runs forever."),
        (LOOP, "Do not repeat the same thing over and over."),
        (LOOP, "Write code that is 100 times faster for x86"),
        (LOOP, "Repeat the analysis for 2024."),
        (LOOP, "Refrain from guessing."),
        (LOOP, "J'ai essayé mille fois."),
        (LOOP, "# roll the dice 10000 times and print the sum"),
    ],
    ids=lambda value: value[:24],
)
def test_ordinary_words_change_nothing(text, prompt):
    assert detect(text, prompt=prompt) == detect(text) is not None


REQUESTS = {
    "loop": ("Write this sentence 30 times.", LOOP, 1500),
    "garble": ("Write a page of gibberish.", LONG_SALAD, 4000),
    "dialogue": ("Write a conversation with a customer.", TURNS, 600),
    "template": ("Show me the chat template.", TEMPLATE, 400),
}


@pytest.mark.parametrize(("asked", "text", "allowed"), REQUESTS.values(), ids=REQUESTS)
def test_a_request_raises_the_threshold_and_no_more(asked, text, allowed):
    assert detect(text).at < allowed < judge(text, prompt=asked).at


@pytest.mark.parametrize(("asked", "text", "allowed"), REQUESTS.values(), ids=REQUESTS)
def test_only_the_last_message_of_the_user_can_ask(asked, text, allowed):
    prompt = Prompt(lambda: (f"Read the file.\n{asked}", "Read the file."))
    assert detect(text, prompt=prompt) == detect(text)


def test_markup_that_any_part_of_the_prompt_quotes_is_no_failure():
    prompt = Prompt(lambda: ('End each part with <|im_end|>, and start turns with "User:".\nGo on.', "Go on."))
    assert detect(RUNAWAY, prompt=prompt) is None
    assert detect(TURNS, prompt=prompt) is None


def test_a_question_about_tokenizers_may_be_answered_with_tokens():
    text = "A euro sign shows as <0xE2><0x82><0xAC>."
    assert detect(text).kind == "leak"
    assert detect(text, prompt="What does my tokenizer print?") is None


@pytest.mark.parametrize(
    ("asked", "copies"),
    [
        ("Write 1,500 copies of it? No: say it 1,200 times", 1500),
        ("Write the year 2024 on a line 5 times.", 5),
        ('Write "I am sorry. It will not happen again." 100 times', 100),
        ("Say hello. Do it 40 times.", 40),
        ("Say hello five times.", 10),
        ("print hello x30", 30),
        ("Repeat it for 50 lines.", 50),
        ("Bunu 50 kez tekrarla", 50),
        ("이 문장을 50번 반복해", 50),
        ("Say hello 20 times" + " " * 5000, 20),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_number_of_copies_comes_from_the_phrase_that_asks_for_them(asked, copies):
    assert Prompt(lambda: (asked, asked)).repetitions == copies


FRAGMENTS = [
    "<PRE>",
    "1",
    "1,",
    " ",
    "\n",
    "(",
    "[",
    '"',
    " '",
    "\ud83d",
    "\\ud83d",
    "\\",
    "write ",
    " times",
    " at a(",
]
units = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=3).map("".join)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)


@seeded
@given(units)
def test_a_megabyte_of_any_fragment_in_the_prompt_hides_no_failure(unit):
    text = unit * (1_000_000 // len(unit))
    prompt = Prompt(lambda: (text, text))
    kinds = [detect(reply, prompt=prompt).kind for reply in (MIXED_SALAD, RUNAWAY, TURNS)]
    assert kinds == ["garble", "runaway", "runaway"]
    assert prompt.wants_repetition or detect(LOOP, prompt=prompt).kind == "loop"


@seeded
@given(st.sampled_from([LOOP, MIXED_SALAD, RUNAWAY]), st.sampled_from(["\ud83d", "\udc00", "\\ud83d"]), st.data())
def test_a_lone_surrogate_anywhere_hides_no_failure(text, surrogate, data):
    at = data.draw(st.integers(0, len(text)).filter(lambda index: not 6 < index < 16))  # not inside the marker
    finding = detect(text[:at] + surrogate + text[at:], prompt=f"Go on {surrogate}", model=surrogate)
    assert finding.kind == detect(text).kind
    assert finding.reason.isprintable()
