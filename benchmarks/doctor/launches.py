"""The doctor on launch commands and logs alone. docs/known-causes.md has the figures.

    python -m benchmarks.doctor.launches [RECIPES_FOLDER…]

It reads the public reports of public_reports.jsonl, and every launch in the Markdown and YAML of each folder, such as
a checkout of vllm-project/recipes or sgl-project/sgl-cookbook.

The reports that were "set aside" came from the same searches as the table of known causes: they are those whose number
is divisible by four, and the table's author had read them. The others were found afterwards, by new searches for
symptoms. The table has rows for some of the misses, so this script no longer gives blind counts for either part.
"""

import argparse
import json
import re
import shlex
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path
from statistics import mean

import yaml

from rerail.tools.doctor import files
from rerail.tools.doctor.files.text import FENCED
from rerail.tools.doctor.result import Result
from rerail.tools.errors import ToolError

SERVES = re.compile(r"^[^#`\n]*(?:vllm serve |docker run |sglang serve |sglang\.launch_server)", re.M)
ENGINE = re.compile("vllm|sglang")


def examine(launch="", log=""):
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, name) for name, text in (("launch", launch), ("log", log)) if text}
        for name, path in paths.items():
            path.write_text(launch if name == "launch" else log, "utf-8")
        return Result(files=files.check(files.read_setup(**paths)))


def score_reports():
    parts = defaultdict(list)
    for line in Path(__file__).with_name("public_reports.jsonl").read_text("utf-8").splitlines():
        report = json.loads(line)
        named = [cause.id for cause in examine(report.get("launch"), report.get("log")).causes]
        parts[report["part"]].append((report["cause"], named))
        if report["cause"] not in named:
            print(f"Missed {report['source']}: {report['cause']}, and the doctor has {named}")
    print("\n| Reports | Count | Cause named | Named first | Leads a report |\n|---|--:|--:|--:|--:|")
    for part, rows in parts.items():
        found, first = sum(truth in named for truth, named in rows), sum([truth] == named[:1] for truth, named in rows)
        print(f"| {part} | {len(rows)} | {found} | {first} | {mean(len(named) for _, named in rows):.1f} |")


def launches_in(path):
    text = path.read_text("utf-8")
    yield from (
        textwrap.dedent(block) for block in FENCED.findall(text) if SERVES.search(block) and ENGINE.search(block)
    )
    recipe = yaml.safe_load(text) if path.suffix == ".yaml" and "\n  model_id:" in text else None
    for variant in recipe.get("variants", {}).values() if recipe else ():  # vLLM's, with the default features on
        model, optional = recipe["model"], recipe.get("opt_in_features") or ()
        features = [feature for name, feature in (recipe.get("features") or {}).items() if name not in optional]
        env = (model.get("base_env") or {}) | (variant.get("extra_env") or {})
        words = ["vllm", "serve", variant.get("model_id", model["model_id"]), *(model.get("base_args") or ())]
        words += [*(variant.get("extra_args") or ()), *(word for one in features for word in one.get("args") or ())]
        yield " ".join(
            [*(f"{name}={shlex.quote(str(value))}" for name, value in env.items()), shlex.join(map(str, words))]
        )


def score_recipes(folder):
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".md", ".mdx", ".yaml"))
    launches = {launch: path for path in paths for launch in launches_in(path)}
    results = []
    for launch, path in launches.items():
        try:
            results.append(result := examine(launch))
        except ToolError:
            print(f"Not read, in {path}: {launch[:100]!r}")
            continue
        if result.verdict == "problem":
            print(f"A problem in {path}: {result.causes[0].evidence}")
    problems, leads = sum(result.verdict == "problem" for result in results), [len(result.causes) for result in results]
    print(
        f"{folder.name}: {len(results)} of {len(launches)} launches were read, {problems} are called a problem, and "
        f"{sum(map(bool, leads))} have a hint ({mean(leads):.1f} a launch)."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", type=Path, nargs="*")
    folders = parser.parse_args().recipes
    score_reports()
    for folder in folders:
        score_recipes(folder)
