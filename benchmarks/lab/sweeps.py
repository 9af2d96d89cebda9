"""The sweeps in docs/quantization.md, as Markdown.

    python -m benchmarks.lab.sweeps CORPUS_FOLDER WORK_FOLDER [QUESTION…]

The work folder keeps the rotations and the journals, so a run can be stopped and continued, and sweeps share cells.
All of them take about half an hour on one core. The exact windows are an eighth of the published ones, so that short
replies are quantized at all. Intervals cover the choice of replies, and not that of the calibration set.
"""

import re
import sys
from pathlib import Path

from benchmarks.lab.texts import exchanges, fitted
from rerail.cli.lab import DEFAULT_MODEL
from rerail.lab.model import load
from rerail.lab.sweep.grid import cells_of
from rerail.lab.sweep.plan import Plan
from rerail.lab.sweep.report import report_of
from rerail.lab.sweep.run import sweep
from rerail.report import render

KV = "kv-quantization:prefix=8,recent=32,rotation="  # an eighth of the published windows
OSCAR = KV + "chat-8x256"
# A category of the corpus, conversations, the tokens of each, and whether each KV head has its own rotation.
CALIBRATION = re.compile(r"([a-z]+)-(\d+)x(\d+)(-heads)?")
SHORT = {"lengths": [0], "samples": 16, "max_tokens": 128, "temperature": 0.7}
QUESTIONS = {
    "rotation": (SHORT, [OSCAR + "|chat-8x256-heads|hadamard|none"]),
    "windows": (SHORT, [OSCAR, "kv-quantization:rotation=chat-8x256,prefix=8|0,recent=32|0"]),
    "clipping": (SHORT, [OSCAR, OSCAR + ",k_clip=0,v_clip=0", OSCAR + ",lloyd_max"]),
    "calibration": (SHORT, [OSCAR + "|chat-1x256|chat-32x256|multilingual-8x256"]),
    "length": (SHORT | {"lengths": [1024], "samples": 6, "max_tokens": 48}, [OSCAR + "|chat-2x1024|agent-2x1024"]),
    "weights": (SHORT, ["weight-quantization:format=int4,group=0|64"]),
    "drafts": (SHORT | {"max_tokens": 256, "temperature": 0}, ["speculation:verifier=correct|faulty"]),
}


def main(corpus, work, questions):
    work.mkdir(exist_ok=True)
    model = load(DEFAULT_MODEL)
    prompts = [prompt for prompt, _ in exchanges(corpus, "chat", held_out=True) if 60 <= len(prompt) <= 200]

    def folder(name):
        return str(fitted(model, corpus, work, name[1], int(name[2]), int(name[3]), per_head=bool(name[4])))

    for question in questions:
        settings, grids = QUESTIONS[question]
        requests = [{"messages": [{"role": "user", "content": prompt}]} for prompt in prompts[: settings["samples"]]]
        plan = Plan(model, requests, **settings)
        journal = work / "{samples}x{max_tokens}.jsonl".format(**settings)
        results = sweep(plan, cells_of(CALIBRATION.sub(folder, grid) for grid in grids), journal)
        report = render(report_of(plan, results, []), "markdown")
        print(question, report.replace(f"{work}/", ""), sep="\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or QUESTIONS)
