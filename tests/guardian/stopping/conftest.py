import pytest

from sim.harness.daemon import Daemon, running
from sim.process import SimProcess


@pytest.fixture
def daemon(tmp_path):
    with running(tmp_path, {"physics": False}) as daemon:
        yield daemon


@pytest.fixture
def idle(tmp_path):
    """A config and servos, with no daemon."""
    with SimProcess(tmp_path / "servos", physics=False) as sim:
        yield Daemon(tmp_path, sim)
