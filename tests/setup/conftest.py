import contextlib

import pytest

from robotd.setup import behaviours, chain, directions, home, jog, stops, survey, timing, wiring
from sim.harness.bench import Bench
from sim.process import SimProcess
from sim.rig import Rig


@pytest.fixture(autouse=True)
def nothing_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(home, "INSTALLED_CONFIG", tmp_path / "etc" / "robotd" / "robotd.toml")
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path / "lerobot"))
    for name in ("ROBOTD_URL", "ROBOTD_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def no_waiting(request, monkeypatch):
    """In real time: the emulator's EEPROM and power-up take none, and its owner is quick to see."""
    if "bench" in request.fixturenames:
        return
    monkeypatch.setattr(chain, "_SAVE_S", 0)
    monkeypatch.setattr(wiring, "_BOOT_S", 0)
    monkeypatch.setattr(jog, "_STILL_S", 0.06)
    monkeypatch.setattr(directions, "_WHEEL_S", 0.5)
    monkeypatch.setattr(stops, "_TIMING_S", 1.0)
    monkeypatch.setattr(behaviours, "_RACES", 2)
    monkeypatch.setattr(timing, "_ROUNDS", 50)


@pytest.fixture(autouse=True)
def few_ids(request, monkeypatch):
    """Asking for all 254 takes a third of a second each time."""
    if "unexpected_id" not in request.node.name:
        monkeypatch.setattr(survey, "_ALL_IDS", range(16))


@pytest.fixture
def brisk(monkeypatch):
    """Joints move faster and less far, in tests that are not about their gentleness."""
    monkeypatch.setitem(jog.GENTLE, "max_joint_speed_dps", 120.0)
    monkeypatch.setattr(directions, "_NUDGE_TICKS", 50)


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    """A folder with a file for each of the service's properties. `calls` gets what is asked of it."""
    (folder := tmp_path / "systemd").mkdir()
    (folder / "systemctl").write_text(
        f'#!/bin/sh\ncd "{folder}"\n'
        'if [ "$1" = show ]; then read -r value <"${3#*=}"; echo "$value"; exit; fi\n'
        'echo "$1" >>calls; [ ! -e refuses ]\n'
    )
    (folder / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture
def start(tmp_path):
    """Starts the test's simulator."""
    with contextlib.ExitStack() as stack:
        yield lambda robot="xlerobot", **world: stack.enter_context(
            SimProcess(tmp_path / "servos", robot, physics=False, **world)
        )


@pytest.fixture
def bench(tmp_path):
    """The same in this process, on a clock that does not wait."""
    with contextlib.ExitStack() as stack:
        yield lambda robot="xlerobot", physics=False, **world: stack.enter_context(
            Bench(tmp_path / "servos", Rig(robot, physics, **world))
        )
