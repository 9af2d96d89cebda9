"""The real comparisons of docs/compare.md, on llama.cpp. A run that the folder already has is not made again.

python -m benchmarks.compare_builds FOLDER
"""

import subprocess
import sys
from pathlib import Path

from testbed.servers import llamacpp

WORKLOAD = ("--suite", "chat", "--suite", "checked", "--samples", "160", "--max-tokens", "300", "--concurrency", "8")
ARMS = {  # a quantization, and a change to the request
    "Q8_0": ("Q8_0", ""),
    "Q4_0": ("Q4_0", ""),
    "Q2_K": ("Q2_K", ""),
    "penalty": ("Q4_0", ",repeat_penalty=1.2"),
}
COMPARISONS = (("Q8_0", "Q4_0", "Q2_K"), ("Q4_0", "penalty"))


def compare(*arguments):
    subprocess.run([sys.executable, "-m", "rerail", "compare", *arguments], check=False)


def main(folder):
    folder.mkdir(exist_ok=True)
    for name, (quantization, change) in ARMS.items():
        if not (folder / name).exists():
            with llamacpp(quantization, "-np", "8", "--cache-ram", "0") as url:
                compare(f"{url},name={name}{change}", *WORKLOAD, "--save", folder / name, "--output", folder / "last")
    for names in COMPARISONS:
        compare(*(folder / name for name in names), "--format", "markdown")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
