import json
from itertools import count

import pytest

from tests.tools.doctor.patient import CLOCK


@pytest.fixture
def simulated_time(monkeypatch):
    """The doctor sizes its experiments by the clock, so it gets one that only the simulated server moves."""
    for module in ("doctor.context", "doctor.examination", "trials.server"):
        monkeypatch.setattr(f"rerail.tools.{module}.monotonic", lambda: CLOCK.now)


@pytest.fixture(autouse=True)
def state(monkeypatch, tmp_path):
    """Where restarts are remembered."""
    monkeypatch.setattr("rerail.tools.doctor.restarts.saved.user_state_path", lambda _: tmp_path / "state")
    return tmp_path / "state"


@pytest.fixture
def saved(tmp_path):
    """Puts a text, or a value as JSON, in a new file."""
    numbers = count()

    def save(content):
        path = tmp_path / f"file-{next(numbers)}"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return save
