"""The sweeps in docs/quantization.md, as Markdown.

    python -m benchmarks.lab.sweeps CORPUS_FOLDER WORK_FOLDER [QUESTION…]

The work folder keeps the rotations and the journals, so a run can be stopped and continued, and sweeps share cells.
"""

import sys
from pathlib import Path

from benchmarks.lab.texts import exchanges, fitted
from rerail.cli.lab.options import DEFAULT_MODEL
from rerail.lab.model import load
from rerail.lab.sweep.grid import cells_of
from rerail.lab.sweep.plan import Plan
from rerail.lab.sweep.report import report_of
from rerail.lab.sweep.run import sweep
from rerail.report import render

KV = "kv-quantization:prefix=8,recent=32"  # an eighth of the published windows
OSCAR = "kv-quantization:rotation={0},prefix=8,recent=32"
CALIBRATIONS = [
    ("chat", 8, 256),
    ("chat", 1, 256),
    ("chat", 32, 256),
    ("chat", 1, 2048),
    ("agent", 8, 256),
    ("multilingual", 8, 256),
]
SHORT = {"lengths": [0], "samples": 16, "max_tokens": 128, "temperature": 0.7}
LONG_REPLIES = SHORT | {"max_tokens": 320}
QUESTIONS = {
    "rotation": (SHORT, [KV + ",rotation={0}|hadamard|none", KV + ",rotation=none,k_clip=0,v_clip=0", KV + ",bits=4"]),
    "windows": (SHORT, [OSCAR, "kv-quantization:rotation={0},prefix=8|0,recent=32|0"]),
    "clipping": (SHORT, [OSCAR, OSCAR + ",k_clip=0", OSCAR + ",v_clip=0", OSCAR + ",lloyd_max"]),
    "calibration": (SHORT, [KV + ",rotation={0}|{1}|{2}|{3}|{4}|{5}"]),
    "weights": (SHORT, ["weight-quantization:format=int4|int3,group=0|64"]),
    "drafts": (LONG_REPLIES | {"temperature": 0}, ["speculation:verifier=correct|faulty"]),
    "length": (SHORT | {"lengths": [256, 1024], "samples": 8, "max_tokens": 64}, [KV + ",rotation={0}|hadamard"]),
}


def main(corpus, work, questions):
    work.mkdir(exist_ok=True)
    model = load(DEFAULT_MODEL)
    prompts = [prompt for prompt, _ in exchanges(corpus, "chat", held_out=True) if 100 <= len(prompt) <= 400]
    for question in questions:
        settings, grids = QUESTIONS[question]
        folders = [
            fitted(model, corpus, work, *each) for each in CALIBRATIONS[: None if question == "calibration" else 1]
        ]
        requests = [{"messages": [{"role": "user", "content": prompt}]} for prompt in prompts[: settings["samples"]]]
        plan = Plan(model, requests, **settings)
        journal = work / "{samples}x{max_tokens}.jsonl".format(**settings)
        results = sweep(plan, cells_of(grid.format(*folders) for grid in grids), journal)
        print(question, render(report_of(plan, results, []), "markdown"), sep="\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or QUESTIONS)
