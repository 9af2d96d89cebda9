import json

import pytest

from rerail.guard.detection import Watch
from tests.guard.detection.support import PROSE, judge, stream

HELLO = "Hello! How can I help?"
TURN_MARKERS = [
    "<|user|>",
    "<|observation|>",
    "<|im_end|>",
    "<|im_start|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|start_header_id|>",
    "<|eot|>",
    "<end_of_turn>",
    "<turn|>",
    "<|return|>",
    "<|end|><|start|>user",
    "<｜end▁of▁sentence｜>",
    "<｜User｜>",
    "</s>[INST]",
    "[/INST]",
    "<|im_user|>",
    "[e~[",
    "<tool_response>",
    "assistantanalysis",
]


@pytest.mark.parametrize("marker", TURN_MARKERS)
@pytest.mark.parametrize("channel", ["content", "reasoning"])
def test_text_after_a_role_marker_is_a_runaway(marker, channel):
    finding = judge(f"{HELLO}{marker}\nTell me a joke.", channel=channel)
    assert (finding.kind, finding.onset) == ("runaway", len(HELLO))
    assert finding.at == len(HELLO + marker) + 2


@pytest.mark.parametrize("marker", TURN_MARKERS[:-1])
def test_no_part_of_a_marker_is_ever_released(marker):
    watch = Watch()
    watch.feed(HELLO)
    for char in marker + " \n":
        assert watch.feed(char) is None
        assert watch.suspect_from == len(HELLO)


@pytest.mark.parametrize(("start", "rest"), [("<", "h"), ("<|us", " "), ("[IN", "K"), ("\nuse", "f"), ("\nuser", "s")])
def test_a_false_start_is_released_at_once(start, rest):
    watch = Watch()
    watch.feed(HELLO + start)
    assert watch.suspect_from == len(HELLO) + start.count("\n")
    watch.feed(rest)
    assert watch.suspect_from is None


@pytest.mark.parametrize(
    ("marker", "family"), [("</s>", "Mistral-7B-Instruct"), ("<|end|>", "Phi-3-mini"), ("<eos>", "gemma-2")]
)
def test_an_ambiguous_marker_ends_a_turn_only_in_its_family(marker, family):
    text = f"{HELLO}{marker} More text."
    assert judge(text, model=family).kind == "runaway"
    assert judge(text, model="dolphin-gpt-oss").kind == "leak"


def test_users_can_add_markers():
    assert judge(f"{HELLO} @@next@@ More.", markers=["@@next@@"]).onset == len(HELLO) + 1


@pytest.mark.parametrize(
    "tail",
    [
        "\nuser\nWhat is the capital of Peru?",
        "\nsystem\n\nuser\nWrite a function that sorts.",
        "\nuser\nThanks\nassistant\nYou are welcome.",
        "\nuser\n请再给我讲一个故事",
        "assistant\n\nHere is another answer.",
        "\n\nUser: And in French?\nAssistant: Bonjour !",
        "\n\n### Instruction:\nName a fruit.\n\n### Response:\nA pear.",
        "\nHuman:",
        "\n\nHuman: yes, go ahead and do it",
        "Human: Write a poem about the sea.",
        "### Human: Can I freeze it",
        "\n\nuserOui, deux places pour demain.",
        "\nuser 明日の天気を教えてください",
        "assistantSure, here is more.",
    ],
)
def test_an_invented_turn_without_markers_is_a_runaway(tail):
    finding = judge(HELLO + tail)
    assert finding.kind == "runaway"
    assert (HELLO + tail)[: finding.onset].rstrip() == HELLO


def test_a_prompt_in_a_plain_format_leaves_one_turn_to_fill():
    assert judge(" Paris.\nQ: And of Spain?\nA: Madrid.", prompt="Q: The capital of France?\nA:").onset == 8
    assert judge(" Hi there.\nUser: Bye", prompt="User: Hello\nAssistant:").onset == 11


@pytest.mark.parametrize(
    "text",
    [
        "Each turn ends in `<|im_end|>` and the next begins.",
        'It prints "<|user|>" and goes on.',
        "The model never emits the <|im_end|> token, so it goes on.",
        "Like so:\n```\n<|im_start|>user\nHi<|im_end|>\n```\nThat is all.",
        "````markdown\n```text\n<|user|>\n```\n<|user|> again\n````\nDone.",
        "Strike it out with <s>old</s> new.",
        "The mean is <|psi|> in this notation.",
        "The roles are:\nsystem\nuser\nassistant\n\nEach has its own rights.",
        "Accounts found.\nadmin\nguest\nuser\n\nRemove the ones that you do not need.",
        "Log in with these.\nUser: root\nPassword: the one you chose",
        "Here is an example.\n\nUser: Where is my parcel?\nAssistant: Let me look.",
        "Quiz time.\nQ: What is 2 + 2?\nA: 4\nQ: And 3 + 3?\nA: 6",
        "<think>\nA greeting, so I greet back.\n</think>\n\nHello!",
        "Is it set?\nuserName: the name that they log in with",
        "It failed.\n\nuserId is missing from the body.",
        "Title: It crashes.\n\nUser: anyone with a theme\n\nSteps: open a note, and then what?",
        "Call this.assistantReply() or restart homeassistant\n\nThen wait.",
        "thought\nbought\nbrought",
        "thoughts on this are mixed, I would say.",
        "Plumber\ncall: 555 0142",
        "<thought>\nA greeting.\n</thought>\nHello!",
        "Like so:\n```\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant",
        "Il-ġurnata t-tajba minn Ġużeppi u Ġanni.",
    ],
)
def test_text_that_only_shows_or_resembles_markup_is_healthy(text):
    assert judge(text) is None


def test_a_marker_counts_again_once_the_fence_is_closed():
    assert judge("```\ncode\n```<|im_end|>\nMore.").kind == "runaway"


def test_a_prompt_excuses_the_marker_that_it_contains_and_no_other():
    prompt = f"The log says <|im_end|> somewhere. {PROSE}"
    assert judge(f"{HELLO}<|im_end|> More.", prompt=prompt) is None
    assert judge(f"{HELLO}<|user|> More.", prompt=prompt).kind == "runaway"


def test_a_prompt_about_templates_or_for_a_dialogue_changes_what_is_normal():
    assert judge("Sure.\n<|im_start|>user\nHi<|im_end|>\nThat is it.", prompt="Show me ChatML.") is None
    assert judge("Sure.\nUser: Hi\nAssistant: Hello", prompt="Write a short dialogue.") is None


def test_markers_in_tool_calls_clip_nothing():
    arguments = json.dumps({"template": "a<|im_end|>\n<|im_start|>user"})
    assert judge(arguments, channel="tool_args") is None
    call = "<tool_call>write<arg_value>a<|user|>b</arg_value></tool_call>"
    assert judge(call).kind == "leak"
    assert judge(f"{call}<|observation|>Done.").onset == len(call)


@pytest.mark.parametrize(
    "markup",
    ["</think>", "<think>", "<|channel|>", "assistantfinal", "<unused7>", "<0x0A>", "[TOOL_CALLS]", "toĠtheĠend"],
)
def test_a_leak_is_reported_at_the_end_and_stops_nothing(markup):
    watch = Watch()
    assert watch.feed(HELLO + markup + PROSE) is None
    assert watch.leak.onset - len(HELLO) in (0, 2)
    assert watch.finish() == watch.leak == judge(HELLO + markup + PROSE)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("<|im_start|>assistant\nHi.", "Hi."),
        ("<|start_header_id|>assistant<|end_header_id|>\n\nHi.", "Hi."),
        ("<|user|><|assistant|>\nHi.", "Hi."),
        ("assistant\nHi.", "Hi."),
        ("thought\nthought\nIt opens at six.", "It opens at six."),
        ("thoughtIt opens at six.", "It opens at six."),
        ("One<pad> two<|reserved_special_token_3|>.", "One two."),
        ("Hi.<|im_end|>\n", "Hi."),
        ("Hi.</think> There.", "Hi.</think> There."),
    ],
)
@pytest.mark.parametrize("size", [1, 100])
def test_noise_is_what_can_be_dropped(text, clean, size):
    watch = Watch()
    noise = watch.noise
    assert stream(watch, text, size).kind == "leak"
    assert "".join(c for n, c in enumerate(text) if not any(start <= n < end for start, end in noise)) == clean


@pytest.mark.parametrize(
    "call",
    [
        '<tool_call>{"name": "ls"}',
        "<function=ls>",
        "[TOOL_CALLS]ls",
        "<｜tool▁calls▁begin｜>ls",
        "<|tool_calls_section_begin|>ls",
        "<|channel|>commentary to=functions.ls",
    ],
)
def test_a_call_is_held_until_its_place_is_published(call):
    watch = Watch()
    watch.feed(HELLO)
    for char in call:
        watch.feed(char)
        assert len(HELLO) in (watch.suspect_from, watch.call_at)
    assert watch.call_at == len(HELLO)


def test_a_quoted_call_is_no_call():
    watch = Watch()
    assert stream(watch, "Wrap it in `<tool_call>` tags.", 3) is None
    assert watch.call_at is None


@pytest.mark.parametrize(
    "markup",
    ["<｜｜DSML｜｜invoke", "<|DSML|invoke", "[TOOL_CALL]{", " call:lamp{on:1}", "<ctrl46>", "<thought>", "◁/think▷"],
)
def test_other_spellings_of_calls_and_thoughts_are_leaks(markup):
    assert judge(HELLO + markup + PROSE).kind == "leak"


def test_the_end_of_one_argument_inside_another_is_a_leak():
    arguments = json.dumps({"city": "Oslo</arg_value>\n<arg_key>days"})
    assert judge(arguments, channel="tool_args").onset == arguments.index("<")
    assert judge(arguments, channel="tool_args", prompt="Parse </arg_value> too.") is None


def test_a_fence_that_is_never_closed_hides_no_runaway():
    code = "```python\nprint(1)"
    assert judge(f"{code}<|im_end|>\nTell me a joke.").onset == len(code)
    assert judge(f"{code}<|im_end|>\nTell me a joke.\n```") is None
