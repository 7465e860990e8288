import subprocess
import sys

import pytest

from sim.harness.daemon import running
from sim.harness.files import START_POSE


@pytest.fixture(scope="package")
def shared_daemon(tmp_path_factory):
    """Whatever the tests do to it, the referee must accept its trail."""
    folder = tmp_path_factory.mktemp("daemon")
    with running(folder, world={"physics": False}, extra="watchdog_ms = 500") as daemon:
        yield daemon
        daemon.end()
        assert "Traceback" not in daemon.log()
        verify = [sys.executable, "-m", "robotd", "trail", "verify", daemon.state_dir]
        done = subprocess.run(verify, capture_output=True, text=True)
        assert (done.returncode, done.stdout[:3]) == (0, "OK:"), done.stdout + done.stderr


@pytest.fixture
def daemon(shared_daemon):
    if shared_daemon.client.health().state != "enabled":
        shared_daemon.recover()
        shared_daemon.client.set_pose(*START_POSE)  # a stop while driving may have lost it
    return shared_daemon
