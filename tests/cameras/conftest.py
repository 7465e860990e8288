import os

import pytest

from sim.cameras.render import backend
from sim.errors import SimError


@pytest.fixture(scope="session")
def gl():
    try:
        backend()
    except SimError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
