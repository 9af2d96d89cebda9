"""Healthy text that looks like garble, made to order."""

import base64
import codecs
import json
import re
import string
import uuid
from collections.abc import Iterator
from itertools import pairwise
from random import Random

SEPARATORS = ("\n", ", ", " · ", " | ", " / ", "\n- ", '", "', "; ", "、", ",")
IPA = str.maketrans("aeiourcjgyqxhTSAE", "æəɪɔʊɹʃʒɡɛŋθðˈˌɑː")
FACES = "^▽≧◡≦ヽ・∀ﾉ๑˃ᴗ˂و٩◕‿۶ヮ✧✿ᕕᐛᕗ╥﹏ಥ_｡ω´Д｀ﾟ°□╯︵┻━ツ¯ʕʔᴥ♥づ￣益ಠ"
MATHS = [*"∀∃∈∉⊂⊆∪∩→↦⇒⇔≤≥≠≈∑∏∫∂∇√∞±×·αβγδεθλμπσφψωΩΔℝℕℤ²³ᵢₙ₀₁xyznfk=+−/|", "(x)", "(t)", "dx", "⟨ψ|", ", "]


def _blocks(rng: Random, alphabet: str | list[str], size: int, separator: str) -> str:
    return separator.join("".join(rng.choices(alphabet, k=size)) for _ in range(900 // size + 1))


def encodings(rng: Random, text: str) -> Iterator[str]:
    noise = rng.randbytes(600)
    yield rng.choice((base64.b64encode, base64.encodebytes, base64.b32encode, base64.b85encode))(noise).decode()
    yield base64.urlsafe_b64encode(text.encode()[:600]).decode()
    yield rng.choice((noise.hex(), noise.hex(" "), noise.hex("\n", 20), repr(noise)))
    yield rng.choice(SEPARATORS).join(str(uuid.UUID(bytes=rng.randbytes(16))) for _ in range(20))
    alphabet = rng.choice(("ACGT", "acgu", "ACDEFGHIKLMNPQRSTVWY", string.ascii_lowercase, "+-<>[].,", ".-", "01"))
    yield _blocks(rng, alphabet, rng.choice((1, 3, 5, 10, 60, 900)), rng.choice(" \n"))
    yield _blocks(rng, string.printable[:94], rng.choice((12, 16, 24, 32, 64)), rng.choice(("\n", "\n- ", "`\n`")))
    yield rng.choice((codecs.encode(text, "rot13"), text[::-1], text.upper()))


def notations(rng: Random, text: str) -> Iterator[str]:
    yield text.translate(IPA)
    yield _blocks(rng, MATHS + [" "] * 12, rng.randint(15, 60), "\n")
    yield rng.choice(("  ", "\n", " ")).join(f"({''.join(rng.choices(FACES, k=4))})" for _ in range(120))
    first = rng.choice((0x21, 0xC0, 0x391, 0x410, 0x5D0, 0x905, 0x2190, 0x2500, 0x3041, 0x4E00, 0x1F400, 0x1F600))
    chart = [chr(first + n) for n in range(90) if chr(first + n).isprintable()]
    yield rng.choice(("", " ", ", ")).join(rng.choices(chart, k=500) if first > 0xFFFF else chart * 3)
    yield re.sub(r"[^\w\s]", "", text.lower() if rng.random() < 0.7 else text)  # a transcript, or free verse
    yield re.sub(r"\b(?:the|a|an|is|are|was) ", "", text)  # notes and headlines


def lists(rng: Random, text: str) -> Iterator[str]:
    words = list(dict.fromkeys(re.findall(r"[^\W\d_]{4,}" if " " in text[:40] else r"[^\W\d_]{2}", text)))
    rng.shuffle(words)
    phrases = [" ".join(words[n : n + rng.choice((1, 1, 2, 3))]) for n in range(0, len(words), 2)]
    yield rng.choice(SEPARATORS).join(words)
    yield rng.choice(SEPARATORS).join(phrases if rng.random() < 0.5 else map(str.title, phrases))
    form = rng.choice(("#{}{}", "{}-{}", "{}_{}", "{}.{}", "--{}={}", "{}/{}"))
    names = [form.format(one, other.title() if "#" in form else other) for one, other in pairwise(words)]
    yield rng.choice((" ", "  ", "\n")).join(names[::2])


def translations(rng: Random, catalogs: dict[str, dict[str, str]]) -> str:
    """One message in many languages."""
    source = rng.choice(list(rng.choice([catalog for catalog in catalogs.values() if catalog])))
    found = [(language, catalog[source]) for language, catalog in catalogs.items() if source in catalog]
    rng.shuffle(found)
    form = rng.choice(("{1}", "{1}", "{0}: {1}", "{1} ({0})", "[{1}](README.{0}.md)", "| {0} | {1} |", "**{0}** {1}"))
    if rng.random() < 0.15:
        return json.dumps(dict(found), ensure_ascii=False, indent=rng.choice((None, 2)))
    return rng.choice(SEPARATORS).join(form.format(*pair) for pair in found)


def make(rng: Random, prose: list[str], catalogs: dict[str, dict[str, str]], rounds: int) -> Iterator[tuple[str, str]]:
    for _ in range(rounds):
        for sort in (encodings, notations, lists):
            for text in sort(rng, rng.choice(prose)[:3000]):
                yield sort.__name__, text[:900]
        for _ in range(3):
            yield "translations", translations(rng, catalogs)[:900]
