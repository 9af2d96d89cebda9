"""Texts written for these tests, and a check that every case gets for free: any split, one finding."""

# ruff: noqa: SIM905  (word lists read better as strings)

import string
from random import Random

from rerail import Detector, Finding, detect

ANSWER = (
    "A heat pump does not make warmth, it moves it. Outside, a cold liquid boils at a temperature below that "
    "of the winter air, and takes up energy as it does so. "
)
PROSE = ANSWER + (
    "A compressor then squeezes the vapour until it is hotter than the rooms of the house. Indoors it "
    "condenses, and gives that energy to the radiators. Last, a valve lets the pressure fall, and the round "
    "begins again. Because the electricity only drives the compressor, three or four units of heat arrive "
    "for each one that you pay for. The gain shrinks in a hard frost, though modern units still work well "
    "below freezing. What matters most is how hot the water has to be: large radiators or a heated floor "
    "let it stay lukewarm, which is where these machines do best. "
)
WORDS = """orbit lantern granite whisper harvest velvet compass meadow furnace ledger pigeon marble thunder cabinet
biscuit glacier trumpet saddle walnut chimney harbor pencil mustard canyon blanket falcon ribbon turbine orchard
helmet lagoon magnet napkin oyster parcel quartz rubber socket timber uniform vessel wagon yogurt zipper anchor
barrel cactus dolphin engine fabric garlic hammer insect jacket kettle lizard mirror needle olive pillow rocket
sponge tunnel violin wallet academy balance capital density economy fiction gravity horizon imagery justice
kingdom liberty mystery network opinion pattern quality routine science texture utility victory warrant""".split()
FOREIGN = """ждать 窗口 θηκε 있는데 ค่า 时候 кров ürün نظام 報告 ivät ホテル पानी рыб 认 amiento של ției 健康 обра
습니다 ность 的问题 مرة ização 发展 ствен 그리고 ちょっと przed ografie _len .push ={ Ledger vant gle POS""".split()


def salad(pool: list[str], seed: int = 0, length: int = 1200, glue: tuple[str, ...] = ("", " ")) -> str:
    rng = Random(seed)
    return "".join(rng.choice(glue) + rng.choice(pool) for _ in range(length))[:length]


MIXED_SALAD = salad(WORDS + FOREIGN * 3)
SOUP = salad([*string.punctuation, *"0123 \n", " the", "K", "x"], glue=("",))


def stream(detector: Detector, text: str, size: int, *, truncated: bool = False) -> Finding | None:
    for start in range(0, len(text), size):
        if finding := detector.feed(text[start : start + size]):
            return finding
    return detector.finish(truncated=truncated)


def judge(text: str, *, truncated: bool = False, **settings) -> Finding | None:
    whole = detect(text, truncated=truncated, **settings)
    for size in (1, 7):
        assert stream(Detector(**settings), text, size, truncated=truncated) == whole
    return whole


def released(text: str, **settings) -> int:
    """How much text a reader gets if only suspect text and a cushion of 400 characters are held back."""
    detector, sent = Detector(**settings), 0
    for fed, char in enumerate(text, 1):
        if detector.feed(char):
            return sent
        held = detector.suspect_from
        sent = max(sent, min(fed - 400, fed if held is None else held))
    raise AssertionError("nothing was found")
