import csv
import gzip
import json

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rerail.tools.filter import parquet, text
from tests.texts import CHINESE, GOOD
from tests.tools.logs.test_bad_input import seeded
from tests.tools.scan.logs import LOOPING, assistant, lines, rerail, user

SOUND = f'{{"response" : "{CHINESE[:20]}\\u00e9",  "score": 1.50}}\r\n'.encode()
FAILED = lines({"id": 7, "messages": [user("Hi"), assistant(LOOPING), user("And?"), assistant(GOOD)]}).encode()
BROKEN = b'{"response": "caf\xe9\n'


@pytest.fixture
def filtered(log, tmp_path):
    """Gives the result, with the report as `data` and the paths of the outputs as `kept` and `rejected`."""

    def run(content, *options, suffix=".jsonl"):
        kept, rejected = tmp_path / f"kept{suffix}", tmp_path / f"rejected{suffix}"
        path = log(content, f"data{suffix}")
        result = rerail("filter", path, "--keep", kept, "--reject", rejected, "--format", "json", *options)
        result.data, result.kept, result.rejected = json.loads(result.stdout or "null"), kept, rejected
        return result

    return run


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_a_sound_file_comes_out_as_it_went_in(filtered):
    content = b"\xef\xbb\xbf" + SOUND + b"\n" + SOUND.strip()
    result = filtered(content)
    assert (result.exit_code, result.data["kept"]) == (0, 2)
    assert (result.kept.read_bytes(), result.rejected.read_bytes()) == (content, b"")


def test_a_rejected_row_carries_its_finding(filtered):
    result = filtered(SOUND + FAILED)
    (row,) = records(result.rejected)
    (finding,) = row.pop("rerail_findings")
    assert (result.exit_code, result.kept.read_bytes(), row) == (1, SOUND, json.loads(FAILED))
    assert (finding["line"], finding["kind"], finding["turn"]) == (2, "loop", 1) and "boats" in finding["after"]


@pytest.mark.parametrize("row", [BROKEN, b"id: 7\n", b"{}\n", b'{"response": null}\n', b'{"type": "x"}\n'])
def test_a_row_that_cannot_be_judged_is_never_dropped_in_silence(filtered, tmp_path, row):
    result = filtered(SOUND + row)
    (rejected,) = records(result.rejected)
    assert (result.exit_code, rejected["row"].encode(errors="surrogateescape")) == (2, row)
    said = rerail("filter", tmp_path / "data.jsonl", "--keep", result.kept).stdout
    assert "1 row could not be judged" in said and "data.jsonl:2" in "".join(said.split())


@seeded
@given(st.lists(st.sampled_from([SOUND, FAILED, BROKEN]), max_size=6))
def test_every_row_ends_in_one_of_the_files_and_in_order(filtered, monkeypatch, more):
    monkeypatch.setattr(text, "BATCH", 1000)
    rows = [b'{"n": %d, ' % n + row[1:] for n, row in enumerate([SOUND, *more])]
    result = filtered(b"".join(rows), "--workers", 1)
    assert result.kept.read_bytes() == b"".join(row for row in rows if row.endswith(SOUND[1:]))
    left_out = [row["rerail_findings"][0]["line"] for row in records(result.rejected)]
    assert left_out == [line for line, row in enumerate(more, 2) if row != SOUND]
    assert result.exit_code == (1 if FAILED in more else 2 if BROKEN in more else 0)


def test_a_pool_keeps_the_order(filtered, monkeypatch):
    monkeypatch.setattr(text, "BATCH", 2000)
    rows = [lines({"id": n, "output": "Fine." if n % 7 else LOOPING}) for n in range(40)]
    assert filtered("".join(rows), "--workers", 2).kept.read_text() == "".join(row for row in rows if "Fine" in row)


def test_a_pair_goes_by_its_chosen_side(filtered):
    good, bad = ({"prompt": "Hi", "chosen": a, "rejected": b} for a, b in [(GOOD, LOOPING), (LOOPING, GOOD)])
    result = filtered(lines(good, bad))
    assert (records(result.kept), result.data["kept_with_failed_rejected_side"]) == ([good], 1)
    assert records(result.rejected)[0]["rerail_findings"][0]["sample"] == "chosen"


def test_the_report_says_that_a_pair_with_a_failed_rejected_side_was_kept(log, tmp_path):
    pair = {"prompt": "Hi", "chosen": GOOD, "rejected": LOOPING}
    result = rerail("filter", log(lines(pair), "data.jsonl"), "--keep", tmp_path / "kept.jsonl")
    assert result.exit_code == 0 and "not counting the rejected sides" in result.stdout.splitlines()[0]
    assert "The kept rows include 1 preference pair whose rejected side failed" in result.stdout


def test_csv(filtered):
    head, sound = "\ufeffRun 4;\r\n\r\nId;Response\r\n", 'a;"Two\r\nlines; ""quoted"""\r\n'
    result = filtered(f'{head}{sound}b;"{LOOPING}"\r\nc;one;too many\r\n{sound}', suffix=".csv")
    assert result.kept.read_bytes() == (head + sound + sound).encode()
    with result.rejected.open(newline="") as file:
        failed, broken = csv.DictReader(file, delimiter=";")
    assert (failed["Id"], failed["Response"], json.loads(failed["rerail_findings"])[0]["line"]) == ("b", LOOPING, 6)
    assert json.loads(broken["rerail_findings"])[0]["row"] == "c;one;too many\r\n"


def test_parquet_keeps_its_schema(filtered, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 2)
    replies = [[user("Hi"), assistant(said)] for said in (GOOD, GOOD, LOOPING, GOOD, LOOPING)]
    table = pyarrow.table({"n": pyarrow.array(range(5), "int8"), "messages": replies}, metadata={"by": "us"})
    pyarrow.parquet.write_table(table, tmp_path / "made")
    result = filtered((tmp_path / "made").read_bytes(), suffix=".parquet")
    kept, rejected = map(pyarrow.parquet.read_table, (result.kept, result.rejected))
    assert kept.equals(table.take([0, 1, 3])) and kept.schema.metadata[b"by"] == b"us"
    assert [(row["n"], json.loads(row["rerail_findings"])[0]["line"]) for row in rejected.to_pylist()] == [
        (2, 3),
        (4, 5),
    ]


def test_compressed_files_and_standard_input(filtered, tmp_path):
    assert gzip.decompress(filtered(gzip.compress(SOUND + FAILED), suffix=".jsonl.gz").kept.read_bytes()) == SOUND
    assert rerail("filter", "-", "--keep", tmp_path / "piped", stdin=FAILED + SOUND).exit_code == 1
    assert (tmp_path / "piped").read_bytes() == SOUND


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "no rows"),
        (gzip.compress(b"".join(b'{"output": "%d"}\n' % n**5 for n in range(3000)))[:-20], "cut off"),
        (SOUND.decode().encode("utf-16"), "not UTF-8"),
        (json.dumps([{"output": GOOD}], indent=1), "jq -c"),
        (lines({"said": GOOD}), "--field text=NAME"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_filtered_leaves_the_old_output(filtered, log, tmp_path, content, reason):
    log("Old.", "kept.jsonl")
    result = filtered(content, "--workers", 1)
    assert (result.exit_code, result.kept.read_text()) == (2, "Old.") and reason in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.jsonl", "kept.jsonl"]


@pytest.mark.parametrize(
    ("outputs", "complaint"),
    [("--keep data", "overwritten"), ("--keep a --reject a", "two outputs"), ("--keep a.parquet", "ends in .jsonl")],
)
def test_bad_outputs_are_refused(log, tmp_path, monkeypatch, outputs, complaint):
    monkeypatch.chdir(tmp_path)
    result = rerail("filter", log(SOUND, "data"), *outputs.split())
    assert (result.exit_code, (tmp_path / "data").read_bytes()) == (2, SOUND) and complaint in result.stderr
