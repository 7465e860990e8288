import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from sim.harness.daemon import end_with_parent, free_port, wait_for
from sim.harness.home import SWITCHES, House, stand_in


@contextmanager
def real(python, folder):
    port, log = free_port(), folder / "log"
    command = [python, "-I", Path(__file__).parent / "real/launch.py", folder, str(port)]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, preexec_fn=end_with_parent) as process,
    ):

        def running():
            assert process.poll() is None, log.read_text()
            try:
                token = (folder / "admin.token").read_text()
                house = House(f"http://127.0.0.1:{port}", token, folder / "user.token")
                return token and house.request("GET", "config")["state"] == "RUNNING" and house
            except OSError:
                return None

        try:
            yield wait_for("Home Assistant", running, 150, 0.2)
            assert process.poll() is None, log.read_text()
        finally:
            process.kill()


@pytest.fixture(scope="session")
def whole_house(tmp_path_factory):
    """A real Home Assistant under `make test-home`, and otherwise the stand-in."""
    folder, python = tmp_path_factory.mktemp("house"), os.environ.get("HOME_ASSISTANT_PYTHON")
    with real(python, folder) if python else stand_in(folder) as house:
        yield house


@pytest.fixture
def house(whole_house):
    for name in SWITCHES:
        whole_house.turn(f"switch.{name}", "off")
    whole_house.set_price(0.1)
    return whole_house
