import gc
import os
import signal

import pytest

from sim import found
from sim.errors import SimError

pytest_plugins = ["tests.fixtures.browser", "tests.fixtures.daemon", "tests.fixtures.network", "tests.tiers"]

# Most tests compare the degrees that they command with the truth, from a known pose. Those about robots as
# they are found ask for one, with `found=Found(...)`.
found.DEFAULT = found.AS_DRAWN

# A shell's background job ignores Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """A collection that walked all that has been imported would stall a test for a third of a second."""
    gc.freeze()


@pytest.fixture(scope="session")
def gl():
    from sim.cameras.render import backend

    try:
        backend()
    except SimError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session", autouse=True)
def _own_state_home(tmp_path_factory):
    """A daemon that is killed leaves a record there, which must not pile up in the developer's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
        yield
