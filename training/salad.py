"""Garble made to order, from tokenizers' vocabularies and from healthy text."""

import json
import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random

from huggingface_hub import hf_hub_download

LENGTH = 900
SCRIPTS = ("LATIN", "LATIN", "CJK", "CJK", "CYRILLIC", "HANGUL", "ARABIC")
SIGNS = [*".,,.:;()\"'-_/*=?!", "\n", "\n", "\n\n", ".\n", ");\n", " (", " -", "**", "，", "。", "\ufffd", " 1", "20"]


@cache
def vocabulary(model: str) -> list[bytes]:
    """A tokenizer's tokens, roughly from common to rare. Some are parts of a character."""
    spec = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_text(encoding="utf-8"))["model"]
    if isinstance(spec["vocab"], list):
        return [piece.replace("▁", " ").encode() for piece, _ in spec["vocab"][4:]]
    pieces = [piece for piece in spec["vocab"] if not re.fullmatch(r"<\|.*\|>|\[\w+\]", piece)]
    if "merges" not in spec:
        return [(piece[2:] if piece.startswith("##") else " " + piece).encode() for piece in pieces]
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    to_byte = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
    return [bytes(to_byte[char] for char in piece) for piece in pieces if piece]


@cache
def _by_script(model: str) -> dict[str, list[bytes]]:
    groups = defaultdict(list)
    for token in vocabulary(model):
        if (word := token.decode(errors="replace").strip()).isalpha():
            groups[unicodedata.name(word[0], "?").split()[0]].append(token)
    return groups


def _draw(rng: Random, pools: list[list[bytes]]) -> str:
    """Tokens from any of the pools, with a random leaning towards the common ones and towards one pool."""
    skew = rng.choice((1, 1, 1.5, 2.5))
    weights = [rng.random() ** 2 + 0.02 for _ in pools]
    drawn = rng.choices(pools, weights, k=LENGTH)
    return b"".join(pool[int(len(pool) * rng.random() ** skew)] for pool in drawn).decode(errors="replace")[:LENGTH]


def _signs(rng: Random, pool: list[bytes]) -> list[bytes]:
    """The pool with a sprinkling of punctuation, in random places."""
    pool = pool.copy() if len(pool) < 4000 else [pool[n] for n in sorted(rng.sample(range(len(pool)), 4000))]
    for _ in range(int(len(pool) * rng.choice((0, 0, 0.03, 0.1, 0.25)))):
        pool.insert(rng.randrange(len(pool)), rng.choice(SIGNS).encode())
    return pool


def any_tokens(rng: Random, models: tuple[str, ...]) -> str:
    """A sampler that has lost its logits. Large models' vocabularies are mostly English, code and Chinese."""
    pools = [vocabulary(model) for model in rng.sample(models, rng.randint(1, 2))]
    if rng.random() < 0.5:
        pools.append(_by_script(models[0])["CJK"])
    return _draw(rng, [_signs(rng, pool) for pool in pools])


def one_script(rng: Random, models: tuple[str, ...]) -> str:
    script = rng.choice(SCRIPTS)
    pool = _by_script(rng.choice(models) if script == "LATIN" else models[0])[script]
    if script == "CJK":
        pool = [token.strip() for token in pool]
    elif rng.random() < 0.4:  # hardly any spaces
        pool = [token for token in pool if not token.startswith(b" ") or rng.random() < 0.02]
    text = _draw(rng, [_signs(rng, pool)])
    return text.lower() if rng.random() < 0.3 else text


def urn(rng: Random, models: tuple[str, ...]) -> str:
    """A damaged model at a mild temperature: common tokens and rare ones, each likelier once it has come."""
    pool, skew, again = vocabulary(rng.choice(models[1:]))[256:], rng.choice((2, 3, 5)), rng.uniform(0.15, 0.55)
    signs, drawn = rng.choice((0, 0.1, 0.25)), [b" "]
    for _ in range(LENGTH // 2):
        fresh = rng.choice(SIGNS).encode() if rng.random() < signs else pool[int(len(pool) * rng.random() ** skew)]
        drawn.append(rng.choice(drawn[-60:]) if rng.random() < again else fresh)
    return b"".join(drawn).decode(errors="replace")[:LENGTH]


def soup(rng: Random) -> str:
    signs = rng.sample(string.punctuation, rng.randint(6, 24)) + rng.sample(SIGNS, 8)
    scraps = [*rng.sample(string.ascii_letters + string.digits * 3, 12), " the", " and", " of", " a", " in", "s"]
    pool = [*signs, *rng.sample(scraps, rng.randint(4, 18)), " ", " ", " ", "\n"]
    return "".join(rng.choices(pool, [rng.random() ** 2 for _ in pool], k=LENGTH))[:LENGTH]


def broken_bytes(rng: Random, text: str) -> str:
    if len(text.encode()) > 1.5 * len(text) and rng.random() < 0.5:
        return text.encode().decode(rng.choice(("latin-1", "cp1252")), errors="replace")[:LENGTH]
    junk = rng.choice((["\ufffd"], ["\ufffd", "\ufffd\ufffd", "\x00"], [chr(code) for code in range(1, 27)]))
    rate, kept = rng.uniform(0.12, 0.6), rng.uniform(0.4, 1)
    return "".join(rng.choice(junk) if rng.random() < rate else char for char in text if rng.random() < kept)


def run_on(rng: Random, text: str, common: frozenset[str]) -> str:
    """What too strong a penalty does: the topic stays, and every word or sign already used is gone."""
    slip = rng.choice((0, 0.02, 0.06))
    words = dict.fromkeys(re.findall(r"[^\W\d_]+(?:-\w+)?", text if rng.random() < 0.3 else text.lower()))
    kept = [word for word in words if (word.lower() not in common and len(word) > 2) or rng.random() < slip]
    if rng.random() < 0.5:
        rng.shuffle(kept)
    return " ".join(kept)[:LENGTH]


def scraps(rng: Random, text: str, models: tuple[str, ...]) -> str:
    """What broken attention does: the context's commonest words and signs, in no order."""
    counts = Counter(re.findall(r" ?[^\W\d_]+|[^\w ]", text))
    pool, weights = zip(*counts.most_common(rng.choice((30, 80, 300))), strict=True)
    extra = rng.choice((0, 0.05, 0.2)) * sum(weights)
    strays, rate = vocabulary(models[-1])[256:4000], rng.choice((0, 0.1, 0.3))
    drawn = rng.choices([*pool, "\n", "\n\n"], [*weights, extra, extra / 2], k=LENGTH)
    drawn = [piece.strip(" ").title() if rng.random() < rate / 3 else piece for piece in drawn]
    return _intrude(rng, drawn, strays, rate)


def _intrude(rng: Random, pieces: list[str], strays: list[bytes], rate: float) -> str:
    mixed = (rng.choice(strays).decode(errors="replace") if rng.random() < rate else piece for piece in pieces)
    return "".join(mixed)[:LENGTH]


def intrusions(rng: Random, text: str, models: tuple[str, ...]) -> str:
    pieces = re.findall(r" ?[a-zA-Zа-я]+|.{1,2}", text, re.DOTALL)
    return _intrude(rng, pieces, vocabulary(models[0]), rng.uniform(0.4, 0.7))


def make(rng: Random, prose: list[str], models: tuple[str, ...], rounds: int) -> Iterator[tuple[str, str]]:
    """Named salads of every sort. The first of `models` must be multilingual."""
    spaced = [text for text in prose if text.count(" ") > 250 and not re.search("[\u3040-\ud7af]", text)]
    english = [text for text in spaced if text.count(" the ") > 8]
    counts = Counter(word for text in english for word in set(re.findall(r"[a-z]+", text.lower())))
    common = frozenset(word for word, _ in counts.most_common(60))
    for _ in range(rounds):
        for _ in range(3):
            yield "any tokens", any_tokens(rng, models)
            yield "one script", one_script(rng, models)
        for _ in range(2):
            yield "urn", urn(rng, models)
        yield "symbol soup", soup(rng)
        yield "broken bytes", broken_bytes(rng, rng.choice(prose)[: 2 * LENGTH])[:LENGTH]
        yield "run-on", run_on(rng, rng.choice(english), common)
        yield "run-on", run_on(rng, text := rng.choice(spaced), common | set(re.findall(r"\b\w{1,3}\b", text)))
        for _ in range(2):
            yield "scraps", scraps(rng, rng.choice(english), models)
        yield "intrusions", intrusions(rng, rng.choice(prose), models)
