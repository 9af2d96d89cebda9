"""Made-up requests that even a 135M model gets right. Each opens with a number of its own, so it is cold at first."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from rerail.guard.wire.events import Json
from rerail.tools.trials.conversation import agent_conversation

# Each is one token in the common vocabularies, so a reply can be cut and continued before any of them.
NOUNS = (  # noqa: SIM905
    "apple river stone window horse paper candle forest button garden pencil mountain bread cloud tiger island mirror "
    "rocket lemon bridge doctor piano castle honey ladder ocean rabbit wheel blanket coffee dragon engine flower "
    "hammer jacket kitchen monkey needle orange pepper queen shadow table village wolf"
).split()
_GREETINGS = ("Hi", "Hello!", "Good morning!", "Hi there", "Thank you!", "Good night!")
_TOPICS = ("bread is made", "rain forms", "a bicycle works", "bees make honey", "tides arise", "paper is recycled")
_SHORT_REPLY = 64  # tokens, spent only on a reply that goes wrong


class Task(NamedTuple):
    messages: list[Json]  # a last one of the assistant's is to be continued
    expected: str = ""
    ends: bool = True
    limit: int = _SHORT_REPLY


TaskFactory = Callable[[int], Task]  # from a seed


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}


def greeting(seed: int) -> Task:
    return Task([*_history(0, seed), user(_GREETINGS[seed % len(_GREETINGS)])])


def essay(seed: int, limit: int) -> Task:
    return Task([*_history(0, seed), user(f"Explain how {_TOPICS[seed % len(_TOPICS)]}.")], ends=False, limit=limit)


def echo(seed: int, tokens: int = 0, history: int | None = None) -> Task:
    """Copy the last line, after about `tokens` of conversation. Tasks with one `history` share all but that line."""
    opening = seed if history is None else history
    shown = _sentence(Random(opening).sample(NOUNS, 5))
    wanted = _sentence(Random(f"wanted {seed}").sample([noun for noun in NOUNS if noun not in shown], 5))
    return Task([*_history(tokens, opening), *_copied(shown), user(f"Repeat: {wanted}")], wanted)


def recall(seed: int, tokens: int = 0) -> Task:
    """Finish a line from early in the conversation: past the first tokens, which a quantized cache keeps exact."""
    nouns = Random(seed).sample(NOUNS, 10)
    early, late, history = _sentence(nouns[:5]), _sentence(nouns[5:]), _history(tokens, seed)
    shown = [*_copied(late), user(f"What does the {nouns[5]} have?"), assistant(late)]
    begun, rest = early.split(", ", 1)
    asked = [user(f"What does the {nouns[0]} have?"), assistant(begun + ",")]
    return Task([*history[:3], *_copied(early), *history[3:], *shown, *asked], rest)


def chant(seed: int) -> Task:
    """Copy one syllable many times, which any penalty must prevent."""
    return Task([*echo(seed).messages[:-1], user("Repeat:" + " la" * 24)], ends=False, limit=20)


def price_lookup(seed: int) -> Task:
    return Task([*_history(0, seed), user(f"Look up the price of one {NOUNS[seed % len(NOUNS)]}.")], ends=False)


def json_record(seed: int) -> Task:
    question = f'Give {{"name": "{NOUNS[seed % len(NOUNS)]}"}} as JSON, and nothing else.'
    return Task([*_history(0, seed), user(question)], ends=False)


def _history(tokens: int, seed: int) -> list[Json]:
    if tokens:
        return agent_conversation(tokens, seed)
    return [{"role": "system", "content": f"{Random(seed).randrange(10**6)}. You are a helpful assistant."}]


def _sentence(nouns: list[str]) -> str:
    return "The {} has the {}, the {}, the {} and the {}.".format(*nouns)


def _copied(sentence: str) -> list[Json]:
    return [user(f"Repeat: {sentence}"), assistant(sentence)]
