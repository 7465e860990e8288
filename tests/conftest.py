import os
import signal

import pytest

from sim.errors import SimError

pytest_plugins = ["tests.again_alone"]

# A shell's background job ignores Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def gl():
    from sim.cameras.render import backend

    try:
        backend()
    except SimError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
