import contextlib

import pytest

from robotd.setup import chain, home
from sim.process import SimProcess


@pytest.fixture(autouse=True)
def nothing_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(home, "INSTALLED_CONFIG", tmp_path / "etc" / "robotd" / "robotd.toml")
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path / "lerobot"))
    monkeypatch.setattr(chain, "_SAVE_S", 0)  # the emulator's EEPROM takes no time
    for name in ("ROBOTD_URL", "ROBOTD_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start(tmp_path):
    """Starts the test's simulator."""
    with contextlib.ExitStack() as stack:
        yield lambda robot="xlerobot", **world: stack.enter_context(
            SimProcess(tmp_path / "servos", robot, physics=False, **world)
        )
