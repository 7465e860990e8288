import os
import tty

import pytest

from tests.bus.far_end import FarEnd


@pytest.fixture
def terminal():
    """A pseudo-terminal's path, with only its master open."""
    master, slave = os.openpty()
    tty.setraw(slave)
    path = os.ttyname(slave)
    os.close(slave)
    yield path
    os.close(master)


@pytest.fixture
def plug():
    ends = []

    def make(script=None):
        ends.append(FarEnd(script))
        return ends[-1]

    yield make
    for end in ends:
        end.close()
