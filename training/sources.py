"""The texts that training and the benchmarks read, and the line between the two.

Whole models, languages and ways of making salad are held out: nothing is trained or tuned on them.
"""

import html
import json
import lzma
import re
import sysconfig
import zlib
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

TUNING_RECIPES = ("hot", "warm", "ternary", "no-glue", "stale", "staler", "bare-2-bit", "int3")
HELD_OUT_RECIPES = ("top-1000", "penalty", "larger-stale")
TUNING_VOCABULARIES = ("FacebookAI/xlm-roberta-base", "openai/whisper-tiny", "HuggingFaceTB/SmolLM2-135M-Instruct")
HELD_OUT_VOCABULARIES = ("google-bert/bert-base-multilingual-cased", "openai-community/gpt2", "google-t5/t5-small")


def is_held_out(name: str) -> bool:
    """For the name of a model or the code of a language."""
    return zlib.crc32(name.encode()) % 2 == 1


def read_lines(path: Path) -> list[dict]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def corpus(data: Path, name: str, *, held_out: bool) -> list[dict]:
    rows = read_lines(data / "corpus" / f"{name}.jsonl.xz")
    return [row for row in rows if is_held_out(row["model"]) == held_out]


def cases(data: Path, name: str, *, held_out: bool) -> list[dict]:
    return read_lines(data / "cases" / f"{name}.jsonl")[held_out::2]


def prose(rows: list[dict]) -> list[str]:
    """The long replies without code, tables or mathematics."""
    return [row["text"] for row in rows if len(row["text"]) > 900 and not re.search(r"[`\\|{]", row["text"])]


def provoked(work: Path, recipe: str) -> list[dict]:
    return read_lines(work / "engine" / f"{recipe}.jsonl")


def declarations(work: Path, *, held_out: bool) -> dict[str, str]:
    """The Universal Declaration of Human Rights, by translation."""
    texts = {}
    for path in sorted((work / "udhr").glob("*.html")):
        page = path.read_text(encoding="utf-8")
        language = re.search(r'lang="([^"-]*)', page)
        if is_held_out(language[1] if language else path.stem) == held_out:
            paragraphs = re.findall(r"<(?:p|h\d)>(.*?)</", page, re.DOTALL)
            texts[path.stem] = html.unescape("\n\n".join(paragraphs))
    return texts


def _django() -> Path:
    return Path(find_spec("django").origin).parent


def messages(*, held_out: bool) -> dict[str, dict[str, str]]:
    """Django's translated messages: for each language, from the English to the translation."""
    catalogs = defaultdict(dict)
    for path in sorted(_django().rglob("*.po")):
        language = path.parents[1].name
        if is_held_out(language.partition("_")[0]) == held_out:
            joined = path.read_text(encoding="utf-8").replace('"\n"', "")
            catalogs[language].update(re.findall(r'msgid "(.+)"\nmsgstr "(.+)"', joined))
    return catalogs


def fortunes(work: Path) -> Iterator[str]:
    """Jokes, verse, classical Chinese and ASCII art: text that is healthy and nothing like a chat reply."""
    for path in sorted((work / "fortunes").rglob("*")):
        if path.is_file() and not path.is_symlink() and path.suffix != ".dat":
            text = path.read_text(encoding="utf-8", errors="replace")
            if "\ufffd" not in text:
                yield re.sub(r"\x1b\[[\d;]*m|.\x08", "", text).replace("\n%\n", "\n\n")


def code(*, held_out: bool) -> Iterator[str]:
    """Python's own library, and Django's scripts, styles and drawings, minified ones included."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    paths += sorted(path for path in _django().rglob("*") if path.suffix in (".js", ".css", ".svg", ".html"))
    return (path.read_text(encoding="utf-8") for path in paths if is_held_out(path.name) == held_out)
