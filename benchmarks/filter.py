"""Time and memory of `rerail filter`, beside `rerail scan` on the same file, and at ten times the rows.

    python -m benchmarks.filter CORPUS_FOLDER

Each row is a prompt and a real model's reply to it.
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow.json
import pyarrow.parquet

from benchmarks.scan import measure, real_exchanges, write_log


def rows(exchanges, _):
    return [{"prompt": row["prompt"], "response": row["text"]} for row in exchanges]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--megabytes", type=int, default=200, help="of the larger file, as JSON lines")
    args = parser.parse_args()
    exchanges = real_exchanges(args.corpus)
    print(f"{'':28}{'wall s':>10}{'CPU s':>10}{'reader s':>10}{'peak MB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        lines, table = Path(folder, "data.jsonl"), Path(folder, "data.parquet")
        outputs = ("--keep", Path(folder, "kept"), "--reject", Path(folder, "rejected"))

        def run(command, path, megabytes, *options):
            figures = measure("-m", "rerail", command, path, *options, "--format", "json")
            name = f"{command}, {path.suffix}, {megabytes} MB"
            print(f"{name:28}" + "".join(f"{figure:10.1f}" for figure in figures), flush=True)

        for megabytes in (args.megabytes // 10, args.megabytes):
            write_log(lines, rows, exchanges, megabytes)
            pyarrow.parquet.write_table(pyarrow.json.read_json(lines), table)
            for path in (lines, table):
                if megabytes < args.megabytes:
                    run("scan", path, megabytes)
                run("filter", path, megabytes, *outputs)


if __name__ == "__main__":
    main()
