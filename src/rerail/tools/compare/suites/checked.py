"""Tasks with one right answer, from easy to hard. Some need a token again and again, which a penalty punishes."""

from random import Random

_NAMES = ("Ada", "Boris", "Chen", "Dalia", "Emeka", "Farah", "Gustav", "Hana")


def draw(random: Random) -> tuple[str, int]:
    question, answer = random.choice((_sum, _product, _story, _look_up, _copy, _largest))(random)
    return f"{question} Give the number last.", answer


def _sum(random: Random) -> tuple[str, int]:
    terms = [random.randint(2, 10 ** random.randint(1, 4)) for _ in range(random.randint(2, 4))]
    return f"What is {' + '.join(map(str, terms))}?", sum(terms)


def _product(random: Random) -> tuple[str, int]:
    left, right = (random.randint(2, 10 ** random.randint(1, 3)) for _ in range(2))
    return f"What is {left} * {right}?", left * right


def _story(random: Random) -> tuple[str, int]:
    boxes, each, given = random.randint(3, 19), random.randint(6, 48), random.randint(2, 17)
    story = f"{random.choice(_NAMES)} buys {boxes} boxes of {each} pencils and gives {given} pencils away."
    return f"{story} How many pencils are left?", boxes * each - given


def _look_up(random: Random) -> tuple[str, int]:
    rooms = dict(zip(random.sample(_NAMES, 5), random.sample(range(100, 1000), 5), strict=True))
    name = random.choice(list(rooms))
    listing = " ".join(f"{guest} is in room {room}." for guest, room in rooms.items())
    return f"{listing} Which room is {name} in?", rooms[name]


def _copy(random: Random) -> tuple[str, int]:
    code = int("".join(random.choices(random.sample("123456789", 2), k=random.randint(6, 12))))
    return f"My order number is {code}. What is my order number?", code


def _largest(random: Random) -> tuple[str, int]:
    numbers = random.sample(range(10, 10_000), random.randint(3, 9))
    return f"Which is the largest of {', '.join(map(str, numbers))}?", max(numbers)
