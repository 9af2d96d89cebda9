import os
import stat
import subprocess
import sys

import pytest

from rerail.tools.errors import ToolError
from rerail.tools.status import Conclusion
from rerail.tools.writing import replacing
from tests.tools.scan.logs import LOOPING, lines, rerail

LOG = lines({"prompt": "Tell me of the harbour.", "response": LOOPING})
URL = "http://127.0.0.1:{port}"


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    path = tmp_path / "logs/x.json"
    path.write_text(LOG)
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    return path


@pytest.mark.parametrize(
    "command",
    [
        "scan logs/x.json --output logs/x.json",
        "scan logs --output logs/x.json",
        "scan logs --output soft",
        "scan soft --output hard",
        "incidents --db logs/x.json --output logs/x.json",
        "doctor --launch logs/x.json --output logs/x.json",
        "doctor --log logs/x.json --output logs/x.json",
        "doctor --model-dir logs --output logs/x.json",
        f"doctor {URL} --request logs/x.json --repro logs/x.json",
        "coverage logs --build logs/x.json --tokens 99",
        "coverage logs --build new --tokens 99 --output new",
        f"compare {URL} --prompts logs --output logs/x.json",
        f"compare {URL} --prompts logs/x.json --save logs/x.json",
        f"compare logs/x.json {URL} --save logs/x.json",
        "lab sweep logs --fault template --output logs/x.json",
    ],
)
def test_no_command_overwrites_its_input(log, command, unused_tcp_port):
    result = rerail(*command.format(port=unused_tcp_port).split())
    assert (result.exit_code, log.read_text()) == (2, LOG)
    assert "would be overwritten" in result.stderr or "named for two outputs" in result.stderr


def test_standard_input_is_an_input(log):
    with log.open() as stdin:
        command = [sys.executable, "-m", "rerail", "scan", "--output", log]
        result = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert (result.returncode, log.read_text()) == (2, LOG) and "would be overwritten" in result.stderr


def test_a_page_among_the_logs_can_be_written_again():
    assert [rerail("scan", "logs", "--output", "logs/scan.html").exit_code for _ in range(2)] == [1, 1]


def test_earlier_rotations_are_kept(tmp_path):
    (tmp_path / "logs/k_rotation_qqt.pt").touch()
    result = rerail("lab", "calibrate", "soft", "--output", "logs")
    assert result.exit_code == 2 and "earlier calibration" in result.stderr


@pytest.mark.parametrize("name", ["clean.jsonl", "clean.CSV"])
def test_a_report_does_not_pose_as_data(tmp_path, name):
    assert "cannot be a" in rerail("scan", "logs", "--output", name).stderr and not (tmp_path / name).exists()
    assert rerail("scan", "logs", "--output", name, "--format", "json").exit_code == 1


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_a_new_file_is_private_and_an_old_one_keeps_its_mode(tmp_path):
    (tmp_path / "old").touch()
    (tmp_path / "old").chmod(0o640)
    rerail("coverage", "logs", "--build", "set", "--tokens", 99, "--output", "new")
    rerail("scan", "logs", "--output", "old")
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("set", "new", "old")] == [0o600, 0o600, 0o640]


def test_a_write_that_fails_leaves_the_old_file(log):
    with pytest.raises(ToolError, match="No space"), replacing(log) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert (log.read_text(), list(log.parent.iterdir())) == (LOG, [log])


@pytest.mark.parametrize(
    ("found", "doubts", "status", "headline"),
    [
        (False, [], 0, "Done."),
        (False, ["1 line was lost"], 2, "Inconclusive. Done, but 1 line was lost."),
        (True, ["1 line was lost"], 1, "Done. Also, 1 line was lost."),
    ],
)
def test_status_0_needs_evidence(found, doubts, status, headline):
    conclusion = Conclusion(found, doubts)
    assert (conclusion.status, conclusion.headline("Done")) == (status, headline)
