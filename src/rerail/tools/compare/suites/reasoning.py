"""Searches and proofs with many steps that look alike, some with no solution: a model goes round in circles there."""

from random import Random

_PROBLEMS = (
    "Make {big} from the numbers {a}, {b}, {c} and {d} with + - * /, using each once, or show that it cannot be done.",
    "Jugs hold {a} and {b} litres. How can I measure exactly {c} litres, or why can I not?",
    "Find all integers x and y with x^2 - {a}y^2 = {b}, and prove that there are no others.",
    "In how many ways can {big} cents be paid with coins of {a}, {b} and {c} cents?",
    "Four people cross a bridge in {a}, {b}, {c} and {d} minutes, two at a time, with one torch. How fast can they be?",
    "Is {a}^{b} + {big} prime?",
    "A client is set to retry {a} times, yet its log shows {big} attempts over {b} hosts. What could explain it?",
    "Can a board of {a} by {b} squares be covered with tiles of 1 by {c} and of 2 by 2?",
)


def draw(random: Random) -> str:
    numbers = dict(zip("abcd", random.sample(range(2, 24), 4), strict=True), big=random.randint(50, 400))
    return f"{random.choice(_PROBLEMS).format(**numbers)} Think step by step, and check your result."
