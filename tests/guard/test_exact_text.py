"""Retries are chosen by what is being written, and are held to a stricter standard than a first attempt."""

import json
import random

import pytest

from rerail.guard.healing.writing import must_be_exact
from rerail.guard.wire import CODECS
from testbed.dialects import Reply
from tests.clients import WEATHER, say
from tests.texts import ANSWER, CYCLE, GOOD, LOOP, REST, THOUGHT, TWO_LINES

FILE = "```python\ndef load_rates(path):\n    rates = read(path)\n    rates.tax = 17\n    return rates\n```"
LINE = "\n    rates = read(path)"
COPY = f"Print this file again.\n{FILE}"
LOOPING_COPY = Reply(FILE[: FILE.index(LINE)] + LINE * 80, pause=0.001)
LOOPS = Reply(GOOD + LOOP)


def copies(request):
    return Reply(FILE.removeprefix(request.prefill["content"] if request.prefill else ""))


def request_for(prompt, **fields):
    return CODECS["/v1/chat/completions"].request({"messages": [{"role": "user", "content": prompt}]} | fields)


def has_penalty(request):
    return b"penalty" in request.raw or b"dry_" in request.raw


@pytest.mark.parametrize(
    ("prompt", "text", "exact"),
    [
        ("Write a poem about the harbour.", GOOD, False),
        ("List some fish.", "".join(f"{n}. **Fish**: It swims in the sea.\n" for n in range(1, 30)), False),
        ("Gib mir die Datei noch einmal: max_rate = 3", "Hier ist", True),
        ("How do I start a server?", "Run this:\n```sh\nserve", True),
        ("Combien font 17 + 25 ?", "Cela fait", True),
        ("Give me the totals.", "May: 1,204. June: 988. July: 1,377. August: 1,410.", True),
        (f"Dame este texto otra vez. {GOOD}", GOOD[:200], True),
        ("Where is the handler?", "It is in src/app/main.py, and calls load_config(path) from src/app/util.py.", True),
    ],
)
def test_what_must_be_exact(prompt, text, exact):
    assert must_be_exact(request_for(prompt), text) == exact


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp", "ollama"])
async def test_a_copy_is_rewound_without_a_penalty_and_comes_out_whole(guarded, engine, stream):
    setup = await guarded(LOOPING_COPY, copies, posing_as=engine)
    got = await say("chat", setup.url, COPY, stream=stream, sampling={"temperature": 0})
    assert (got.content, got.note["retries"]) == (FILE, ["rewound"]) and not any(map(has_penalty, setup.seen))


async def test_a_rewind_takes_back_the_loops_first_copy_and_nothing_more(guarded):
    good = FILE[: FILE.index(LINE) + len(LINE)]
    setup = await guarded(Reply(good + "\n    # Let me check that." * 80), copies)
    got = await say("chat", setup.url, COPY, stream=False)
    assert (got.content, setup.seen[1].prefill["content"]) == (FILE, good)


@pytest.mark.parametrize(
    ("reply", "asking"),
    [(LOOPING_COPY, {"prompt": COPY}), (LOOPS, {"tools": WEATHER}), (Reply(reasoning=THOUGHT + TWO_LINES * 99), {})],
)
async def test_where_no_harmless_retry_works_the_reply_is_stopped(guarded, reply, asking):
    setup = await guarded(reply, posing_as="llamacpp")
    got = await say("chat", setup.url, **asking)
    assert (got.reason, got.note["action"]) == ("length", "stopped") and not any(map(has_penalty, setup.seen))


@pytest.mark.parametrize(("doubt", "changed"), [(1, True), (6, False)])
async def test_one_token_is_changed_only_where_the_model_is_unsure(guarded, doubt, changed):
    def logprobs(token):
        others = [{"token": " rea", "logprob": -0.1}, {"token": " total", "logprob": -doubt}]
        return {"token": token, "logprob": 0, "top_logprobs": others if token == " read" else []}

    def engine(request):
        if not request.body["stream"]:
            choice = {
                "message": {"content": LINE * 3},
                "logprobs": {"content": [*map(logprobs, Reply().deltas(LINE * 3))]},
            }
            return {"choices": [choice]}
        return Reply("(rates)\n```") if request.prefill["content"].endswith("total") else Reply(LINE * 80)

    got = await say("chat", (await guarded(LOOPING_COPY, engine)).url, COPY, sampling={"temperature": 0})
    assert got.content.endswith("rates = total(rates)\n```") == changed == (got.note["action"] == "healed")


@pytest.mark.parametrize("engine", ["vllm", "llamacpp"])
async def test_a_penalty_in_prose_spares_a_prompt_with_material_in_it(guarded, engine):
    setup = await guarded(Reply("It is nine." + LOOP), Reply(REST), posing_as=engine)
    await say("chat", setup.url, f"{THOUGHT * 2} What do you make of that?")
    fields = setup.seen[1].body
    assert has_penalty(setup.seen[1]) and "repetition_penalty" not in fields
    assert max(fields.get("dry_penalty_last_n", 0), fields.get("repeat_last_n", 0)) < 30


def loosely(words, count):
    rng = random.Random(1)
    return "".join(" " + rng.choice(words.split()) for _ in range(count))


@pytest.mark.parametrize(
    "unsound",
    [
        loosely("a gentle lull, the gale,", 160),
        loosely("D Do DO Doe Dea Da Di Du Ed Od Id De Ad Ud", 70),
        " " + "".join(random.Random(1).choices("abcdefghijklmnopqrstuvwxyz", k=550)),
    ],
    ids=["circles", "dissolves", "is one word"],
)
async def test_a_retry_that_is_not_sound_is_taken_back(guarded, unsound):
    setup = await guarded(LOOPS, Reply(unsound), Reply(REST))
    got = await say("chat", setup.url)
    assert got.content.endswith(REST) and len(got.note["retries"]) == 2 and len(got.content) < len(GOOD) + 350


@pytest.mark.parametrize(
    "answer",
    [REST, REST.lstrip(), f"Sure, here is the rest:\n\n{REST.lstrip()}", CYCLE.lstrip() + REST, GOOD + CYCLE + REST],
)
async def test_a_new_turn_is_joined_without_its_preamble_or_echo(guarded, answer):
    setup = await guarded(LOOPS, Reply(answer, reasoning="Let me go on."), posing_as="generic")
    got = await say("chat", setup.url)
    assert (got.content, got.reasoning) == (GOOD + CYCLE + REST, "")


async def test_a_new_turn_that_starts_over_is_dropped(guarded):
    setup = await guarded(LOOPS, Reply(GOOD[:60] + " and a lighthouse. " + ANSWER), posing_as="generic")
    got = await say("chat", setup.url)
    assert got.reason == "length" and (GOOD + LOOP).startswith(got.content)


async def test_vllm_closes_reasoning_by_a_budget_where_the_template_drops_it(guarded):
    setup = await guarded(Reply(reasoning=THOUGHT + TWO_LINES * 99), Reply(ANSWER, reasoning="Thinking anew."))
    setup.upstream.pages |= {"/tokenize": {"tokens": [1]}, "/detokenize": {"prompt": "<assistant>Hello there"}}
    got = await say("chat", setup.url)
    assert (got.content, got.note["retries"]) == (ANSWER, ["reasoning closed"]) and "anew" not in got.reasoning
    assert setup.seen[1].body["thinking_token_budget"] and not setup.seen[1].prefill


async def test_white_space_that_was_sent_is_not_sent_again(guarded):
    first = Reply(json.dumps(GOOD) + LOOP, split=lambda text: [f"{word} " for word in text.split()])
    setup = await guarded(first, Reply(REST), lag=0)
    got = await say("chat", setup.url)
    assert got.content.endswith(REST) and "  " not in got.content and not setup.seen[1].prefill["content"][-1].isspace()
