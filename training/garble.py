"""Train the garble model and write it into the package.

    python -m training.garble DATA WORK

DATA has corpus/ and cases/; WORK has what training/fetch.sh, training.provoke and training.damage made.
"""

# ruff: noqa: SIM905  (word lists read better as strings)

import argparse
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from rerail.guard.detection.escapes import unescape
from rerail.guard.detection.garble import features
from rerail.guard.detection.garble.features import WINDOW, chain, keys, tokenize
from rerail.guard.detection.garble.model import PATH, Model, Tree
from training import oddities, salad, sources

TABLE_SIZE = 2_000_003
SOUND_START = {"warm": 250, "no-glue": 250, "bare-2-bit": 80}  # characters
GATE_PRICE = 50  # a tree lets a garbled window through only to save scoring this many healthy ones
# What the gate may count: runs of character classes, and after "=" pieces of the text itself.
PIECES = [
    *"xsnaAdpbhqleGCWRIMyJHKf+",
    *"ps pn pa pA pp aA ns na nn sA sa ss as ap ah ha hh sh a+ +a ++ ab ba da ad sas saas saaas aaaaaaaa".split(),
    *"aH Ha Hs Hf fH JH HJ aC Ca Cs Cp sCs aK Ka Ks Kp aR Rs aI Is psA psa aps Cps Kps".split(),
    *("= the ", "= and ", "=, ", "=. ", "=**", "=。", "=、", "=，", "=\ufffd", "=_", "=\\", "=の", "=的"),
]


class Example(NamedTuple):
    sort: str
    is_garble: int
    window: str
    measured: list[float]


def keys_of(text: str) -> set[int]:
    tokens = tokenize(text)
    singles = keys(tokens, features.WORD)
    pairs = chain(singles, tokens[1:])
    punctuation = keys(set(features.punctuation_patterns(text)), features.PUNCTUATION)
    return {*singles, *pairs, *chain(pairs, tokens[2:]), *punctuation}


def build_table(rows: list[dict]) -> bytes:
    """What replies to at least two different prompts have in common."""
    by_prompt: dict[str, str] = {}
    for row in rows:
        topic = row["prompt"] or row["id"]
        by_prompt[topic] = by_prompt.get(topic, "") + unescape(row["text"][:6000]) + "\n"
    counts = Counter(key for text in by_prompt.values() for key in keys_of(text))
    words = Counter(token for text in by_prompt.values() for token in set(tokenize(text)) if token.isalpha())
    common = [word for word, _ in words.most_common(1500) if len(word) <= 4]
    spelled = (token.decode(errors="replace") for token in salad.vocabulary(sources.TUNING_VOCABULARIES[-1]))
    english = [token[1:].lower() for token in spelled if re.fullmatch(r" [A-Za-z]{4,}", token)]
    table = bytearray(TABLE_SIZE)
    for key in (  # where two keys want one slot, the later and commoner wins
        *(key for key, count in reversed(counts.most_common()) if count > 1),
        *keys(english, features.WORD),
        *keys(english, features.ENGLISH_WORD),
        *keys(common, features.COMMON_WORD),
    ):
        table[key % TABLE_SIZE] = key >> 24 or 1  # the fingerprint that `Model.seen` looks for
    return bytes(table)


def windows(rng: Random, text: str, most: int) -> list[str]:
    starts = range(0, max(1, len(text) - WINDOW + 1), WINDOW // 2) if len(text) >= WINDOW else []
    return [text[start : start + WINDOW] for start in rng.sample(starts, min(most, len(starts)))]


def healthy(rng: Random, rows: list[dict], work: Path, prose: list[str]) -> Iterator[tuple[str, str]]:
    catalogs = sources.messages(held_out=False)
    languages = list(sources.declarations(work, held_out=False).values())
    human = [*languages, *sources.fortunes(work)]
    excerpts = [text[start : start + 2000] for text in human for start in [rng.randrange(len(text) // 2 + 1)] * 2]
    groups: list[tuple[str, Iterable[str], int]] = [
        ("replies", (unescape(row["text"]) for row in rows), 8),
        ("languages", languages, 25),
        ("fortunes", human[len(languages) :], 25),
        ("messages", (rng.choice("\n ").join(catalog.values()) for catalog in catalogs.values()), 40),
        ("code", sources.code(held_out=False), 20),
        ("minified", (text for text in sources.code(held_out=False) if text.count("\n") < len(text) / 300), 200),
    ]
    for name, texts, most in groups:
        yield from ((name, window) for text in texts for window in windows(rng, text, most))
    for name, text in oddities.make(rng, prose + excerpts, catalogs, rounds=350):
        yield from ((name, window) for window in windows(rng, text, 2))


def garbled(rng: Random, work: Path, prose: list[str]) -> Iterator[tuple[str, str]]:
    for name, text in salad.make(rng, prose, sources.TUNING_VOCABULARIES, rounds=450):
        yield from ((name, window) for window in windows(rng, text, 3))
    for recipe in sources.TUNING_RECIPES:
        for row in sources.provoked(work, recipe):
            text = row["text"][SOUND_START.get(recipe, 0) :]
            for shift in range(0, WINDOW // 2, 16):  # real salad is scarce
                yield from ((recipe, window) for window in windows(rng, text[shift:], 10))


def export(classifier: HistGradientBoostingClassifier, questions: Sequence[int | str]) -> list[Tree]:
    def branch(nodes: np.ndarray, index: int) -> Tree:
        node = nodes[index]
        if node["is_leaf"]:
            return round(float(node["value"]), 3)
        threshold = float(node["num_threshold"])
        question = questions[node["feature_idx"]]
        split = [question, int(threshold) if isinstance(question, str) else round(threshold, 5)]
        return [*split, branch(nodes, node["left"]), branch(nodes, node["right"])]

    return [branch(tree.nodes, 0) for (tree,) in classifier._predictors]


def gather(data: Path, work: Path) -> tuple[bytes, list[Example]]:
    """The table, and the training windows."""
    rng = Random(0)
    rows = [row for name in ("ordinary", "lookalikes") for row in sources.corpus(data, name, held_out=False)]
    examples = []
    # A table knows the text that it was built from too well, so each half is measured with the other's.
    halves = [[row for row in rows if zlib.crc32((row["prompt"] or row["id"]).encode()) % 2 == n] for n in (0, 1)]
    for half, other in (halves, halves[::-1]):
        seen, prose = Model([], [], build_table(other)).seen, sources.prose(half)
        for label, found in enumerate((healthy(rng, half, work, prose), garbled(rng, work, prose))):
            examples += [Example(sort, label, window, features.measure(window, seen)) for sort, window in found]
    return build_table(rows), examples


def fit_gate(examples: list[Example]) -> list[tuple[Tree, float]]:
    """The gate is there to save time, so its healthy side is the traffic that takes the time."""
    examples = [example for example in examples if example.is_garble or example.sort == "replies"]
    counts = []
    for example in examples:
        shape = features.char_classes(example.window).decode()
        counts.append([example.window.count(p[1:]) if p[0] == "=" else shape.count(p) for p in PIECES])
    is_garble = np.array([example.is_garble for example in examples], dtype=bool)
    weights = np.array([1.5 if example.sort in sources.TUNING_RECIPES else 1 for example in examples])
    gate = HistGradientBoostingClassifier(
        max_iter=12, max_depth=8, max_leaf_nodes=96, learning_rate=0.7, l2_regularization=20, early_stopping=False
    ).fit(counts, is_garble, weights)
    worth = np.where(is_garble, -GATE_PRICE * weights, 1)
    bars, still_in = [], np.ones(len(examples), dtype=bool)
    for staged in gate.staged_decision_function(np.array(counts)):
        total = staged - gate._baseline_prediction.item()
        levels, level_of = np.unique(total[still_in], return_inverse=True)
        savings = np.cumsum([0, *np.bincount(level_of, worth[still_in])[:-1]])  # for a bar under each level
        bars.append(round(float(levels[savings.argmax()]) - 0.005, 3))
        still_in &= total >= bars[-1]
    return list(zip(export(gate, PIECES), bars, strict=True))


def fit(table: bytes, examples: list[Example]) -> Model:
    measured = np.array([example.measured for example in examples])
    forest = HistGradientBoostingClassifier(
        max_iter=120,
        max_leaf_nodes=24,
        learning_rate=0.15,
        l2_regularization=10,
        min_samples_leaf=40,
        max_features=0.4,
        early_stopping=False,
        random_state=0,
    ).fit(measured, [example.is_garble for example in examples])
    prior = round(forest._baseline_prediction.item(), 3)
    model = Model(fit_gate(examples), [prior, *export(forest, range(measured.shape[1]))], table)

    sorts = np.array([example.sort for example in examples])
    scored = np.array([not model.is_plainly_healthy(example.window) for example in examples])
    flagged = scored & (forest.decision_function(measured) > 0)
    for sort, count in Counter(sorts).items():
        among = sorts == sort
        print(f"{sort:14}{count:7} windows, {scored[among].mean():6.1%} scored, {flagged[among].mean():6.1%} flagged")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    model = fit(*gather(args.data, args.work))
    trees = json.dumps([model.gate, model.forest], separators=(",", ":"))
    PATH.write_bytes(trees.encode() + b"\n" + model.table)


if __name__ == "__main__":
    main()
