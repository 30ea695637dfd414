import pytest
from live_server import wait_until


class Clock:
    """Stands in for a module's `time`. It stands still until a test moves it."""

    def __init__(self):
        self.now, self.reads = 0.0, 0

    def monotonic(self):
        self.reads += 1
        return self.now

    def advance(self, seconds):
        self.now += seconds

    def wait_until_noticed(self):
        """Wait for a whole tick of a lone session, which reads the clock at most twice in each."""
        wait_until(lambda wanted=self.reads + 4: self.reads >= wanted)


@pytest.fixture
def still_clock(monkeypatch):
    """Call this with the name of a module in `ced.serving`, to get a `Clock` that the module now reads."""

    def install(module):
        monkeypatch.setattr(f"ced.serving.{module}.time", clock := Clock())
        return clock

    return install
