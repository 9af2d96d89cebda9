import pytest

from rerail.tools.errors import ToolError
from rerail.tools.trials.journal import Journal


def resumed(path, header=None, version=1):
    journal = Journal(path, "run", version, int)
    journal.resume(header or {"seeds": (1, 2)})
    return journal


def test_a_run_goes_on_after_half_a_line(tmp_path):
    path = tmp_path / "run.jsonl"
    resumed(path).add(1)
    path.write_bytes(path.read_bytes() + b"2")
    resumed(path).add(3)
    assert resumed(path).rows == [1, 3]


def test_another_run_version_or_file_is_left_alone(tmp_path):
    path, notes = tmp_path / "run.jsonl", tmp_path / "notes"
    resumed(path).add(1)
    notes.write_text("Mine.")
    with pytest.raises(ToolError, match="other seeds"):
        resumed(path, {"seeds": [3]})
    with pytest.raises(ToolError, match="another version"):
        resumed(path, version=2)
    with pytest.raises(ToolError, match="not a saved run"):
        resumed(notes)
    assert (resumed(path).rows, notes.read_text()) == ([1], "Mine.")
