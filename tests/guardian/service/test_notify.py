"""What systemd hears from the real daemon."""

import os
import signal
import socket
import time

import psutil
import pytest

from robotd.guardian.notify import Notifier
from sim.harness.daemon import wait_for
from tests.guardian.service.rigs import robotd


def test_a_service_from_ready_to_restart(idle, manager):
    idle.start()
    manager.expect("READY=1")
    manager.expect("STATUS=disabled")
    idle.recover()
    manager.expect("STATUS=enabled")
    pids = idle.pids()
    for child in ("control", "gateway"):
        assert not {"NOTIFY_SOCKET", "WATCHDOG_USEC"} & psutil.Process(pids[child]).environ().keys()
    assert psutil.Process(pids["guardian"]).memory_info().rss < 30 * 2**20

    os.kill(pids["control"], signal.SIGKILL)
    manager.expect("STATUS=stopped (control.died): The control process died")
    manager.expect("WATCHDOG=1", time.monotonic())
    wait_for("a new control", lambda: idle.pids()["control"] != pids["control"])
    idle.recover()

    assert "STOPPING=1" not in manager.lines()
    assert idle.end() == 0
    manager.expect("STOPPING=1")
    idle.start()
    assert all(servo["torque_on"] for servo in idle.sim.truth()["servos"].values())


def test_without_a_config_it_says_to_run_setup(tmp_path, manager):
    status, said = robotd("run", "--config", tmp_path / "robotd.toml", env=manager.env)
    assert (status, "`robotd setup`" in said) == (2, True)
    assert "`robotd setup`" in manager.expect("STATUS=")


def test_a_bad_config_is_not_retried(idle, manager):
    (idle.config_path.parent / "ceiling.json").write_text("{")
    assert robotd("run", "--config", idle.config_path, env=manager.env)[0] == 2
    assert "ceiling.json" in manager.expect("STATUS=")


@pytest.mark.parametrize("busy", [False, True])
def test_an_absent_or_busy_port_is_retried(idle, manager, busy, request):
    if busy:
        held = os.open(idle.sim.ports["left"], os.O_RDWR | os.O_NOCTTY)
        request.addfinalizer(lambda: os.close(held))
    else:
        idle.sim.inject("unplug", bus="left")
    assert robotd("run", "--config", idle.config_path, env=manager.env)[0] == 75
    assert "buses.left" in manager.expect("STATUS=")
    assert "READY=1" not in manager.lines()


def test_a_reason_cannot_pass_for_a_command(manager, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", manager.env["NOTIFY_SOCKET"])
    Notifier().tell(STATUS="a\nMAINPID=1\x00\x1b\ud800" + "é" * 9000)
    assert manager.expect("STATUS=").startswith("STATUS=a MAINPID=1   é")
    assert len(manager.lines()) == 1


def test_a_manager_that_does_not_read_blocks_nothing_and_loses_no_news(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        manager.bind("notify")
        notifier = Notifier()
        for second in range(2000):
            notifier.feed(second)
        notifier.tell(READY="1")
        with pytest.raises(BlockingIOError):
            while True:
                assert manager.recv(99) == b"WATCHDOG=1"
        notifier.feed(2000)
        assert manager.recv(99) == b"READY=1\nWATCHDOG=1"
