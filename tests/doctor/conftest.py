import pytest

from tests.doctor.patient import CLOCK


@pytest.fixture
def simulated_time(monkeypatch):
    """The doctor sizes its experiments by the clock, so it gets one that only the simulated server moves."""
    for module in ("doctor.bench", "doctor.run", "trials.server"):
        monkeypatch.setattr(f"rerail.{module}.monotonic", lambda: CLOCK.now)
