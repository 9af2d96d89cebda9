"""Make a real model garble and loop, and keep what it writes.

    python -m training.provoke WORK LLAMA_SERVER MODEL_Q8_0 MODEL_TQ2_0 [RECIPE...]

Each recipe runs on its own llama.cpp server on loopback, and adds one file to WORK/engine.
"""

import argparse
import json
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

TOPICS = """the ocean; remote work; the Roman Empire; baking bread; climate change; learning Python; a road trip
through Spain; small businesses; the human heart; chess; city gardens; electric cars; jazz; saving money; the
moon; database indexes; friendship; volcanoes; marathon training; public libraries""".replace("\n", " ")
ESSAYS = ("Write a detailed essay about {}.", "Give me advice and ideas about {}.")
VERSES = ("Write a long poem about {}.", "Write song lyrics with a chorus about {}.")
PORT = 18150
UNCUT = {"top_k": 0, "top_p": 1, "min_p": 0}
GLUE = ", . ; : ! ? - ( ) \n \n\n the a an of to and in is are that for with it as on by or you your this"


@dataclass(frozen=True)
class Recipe:
    sampling: dict
    ternary: bool = False
    prompts: tuple[str, ...] = ESSAYS
    banned: list[str] = field(default_factory=list)


RECIPES = {
    "hot": Recipe({"temperature": 2.2, **UNCUT}),
    "warm": Recipe({"temperature": 1.6, **UNCUT}),
    "ternary": Recipe({"temperature": 1.0, "top_k": 100}, ternary=True),
    "no-glue": Recipe(
        {"repeat_penalty": 1.4, "repeat_last_n": 512},
        banned=[space + word for word in GLUE.split(" ") for space in ("", " ")],
    ),
    "penalty": Recipe({"frequency_penalty": 2, "repeat_penalty": 2, "repeat_last_n": 512, "n_predict": 260}),
    "top-1000": Recipe({"temperature": 4, **UNCUT, "top_k": 1000, "n_predict": 110}),
    "verse": Recipe(
        {"temperature": 0.5, "top_k": 20, "top_p": 0.8, "n_predict": 350, "ignore_eos": False}, prompts=VERSES
    ),
}


@contextmanager
def serve(command: list[str]) -> Iterator[str]:
    options = ["--host", "127.0.0.1", "--port", str(PORT), "-t", "1", "-np", "8", "-c", "5120", "-fa", "on"]
    server = subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{PORT}/health").close()
                break
            except urllib.error.URLError:
                time.sleep(0.2)
        yield f"http://127.0.0.1:{PORT}"
    finally:
        server.terminate()
        server.wait()


def generate(url: str, recipe: Recipe, seed: int, prompt: str) -> dict:
    body = {
        "prompt": f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n",
        "logit_bias": [[word, False] for word in recipe.banned],
        "seed": seed,
        "n_predict": 200,
        "temperature": 0.7,
        "ignore_eos": True,
        **recipe.sampling,
        "stream": True,  # bytes that are not UTF-8 fail a whole reply, but only the end of a stream
    }
    with urllib.request.urlopen(f"{url}/completion", json.dumps(body).encode()) as response:
        events = [json.loads(line[5:]) for line in response if line.startswith(b"data:")]
    text = "".join(event.get("content", "") for event in events)
    return {"prompt": prompt, "text": text, "truncated": events[-1].get("stop_type") != "eos"}


def prompts_of(forms: tuple[str, ...]) -> list[str]:
    return [form.format(topic) for topic in TOPICS.split("; ") for form in forms]


def keep(work: Path, recipe: str, replies: list[dict]) -> None:
    (work / "engine").mkdir(parents=True, exist_ok=True)
    (work / "engine" / f"{recipe}.jsonl").write_text("".join(json.dumps(reply) + "\n" for reply in replies))
    print(recipe, len(replies), "replies", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    for name in ("server", "model", "ternary_model"):
        parser.add_argument(name)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES))
    args = parser.parse_args()
    for name in args.recipes:
        recipe = RECIPES[name]
        prompts = prompts_of(recipe.prompts)
        model = args.ternary_model if recipe.ternary else args.model
        with serve([args.server, "-m", model]) as url, ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(partial(generate, url, recipe), range(len(prompts)), prompts))
        keep(args.work, name, replies)


if __name__ == "__main__":
    main()
