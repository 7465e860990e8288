import pytest

from sim.rig import Rig
from tests.sim.host import Host


@pytest.fixture
def rig():
    return Rig(physics=False)


@pytest.fixture
def host(rig):
    return Host(rig)
