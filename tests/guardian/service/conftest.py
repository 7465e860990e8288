import uuid

import pytest

from sim.harness.daemon import Daemon
from sim.process import SimProcess
from tests.guardian.service.rigs import Manager


@pytest.fixture
def manager():
    manager = Manager(f"@robotd-test-{uuid.uuid4()}")
    yield manager
    manager.close()


@pytest.fixture
def idle(tmp_path, manager):
    """A config and servos, with a daemon that is not yet started."""
    with SimProcess(tmp_path / "servos", physics=False) as sim:
        daemon = Daemon(tmp_path, sim, env=manager.env)
        yield daemon
        daemon.end()
