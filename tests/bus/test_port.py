"""Opening ports, and what the owner is told when that fails."""

import os
import subprocess
import termios

import pytest

from robotd.bus.port import PortBusyError, open_port
from robotd.common.errors import SetupError


def test_a_port_is_raw_at_1_mbaud_never_blocks_and_is_not_inherited(terminal):
    fd = open_port("left", terminal)
    _, _, _, local, in_speed, out_speed, _ = termios.tcgetattr(fd)
    assert in_speed == out_speed == termios.B1000000
    assert not local & (termios.ICANON | termios.ECHO)
    assert not os.get_blocking(fd)
    assert not os.get_inheritable(fd)
    os.close(fd)


@pytest.mark.parametrize("name", ["absent", "dangling", "file/under"])
def test_an_absent_port_is_named_with_the_next_step(tmp_path, name):
    (tmp_path / "dangling").symlink_to(tmp_path / "absent")
    (tmp_path / "file").touch()
    with pytest.raises(
        SetupError, match=f"buses.left: {tmp_path / name} does not exist. Plug the adapter in"
    ):
        open_port("left", str(tmp_path / name))


@pytest.mark.parametrize("kind", ["file", "folder", "pipe", "device"])
def test_what_is_not_a_terminal_is_refused_and_left_alone(tmp_path, kind):
    (tmp_path / "file").write_text("keep me")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "device").symlink_to(os.devnull)
    with pytest.raises(
        SetupError, match=f"buses.right: {tmp_path / kind} is not a serial port. Correct the path"
    ):
        open_port("right", str(tmp_path / kind))
    assert (tmp_path / "file").read_text() == "keep me"


def test_a_locked_port_is_refused_even_to_a_stop_until_it_is_closed(terminal):
    fd = open_port("left", terminal)
    for share in False, True:
        with pytest.raises(PortBusyError, match=f"{terminal} is already in use"):
            open_port("left", terminal, share=share)
    os.close(fd)
    os.close(open_port("left", terminal))


def test_a_program_that_takes_no_lock_is_named_and_does_not_block_a_stop(terminal):
    fd = os.open(terminal, os.O_RDWR | os.O_NOCTTY)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[fd]) as rival:
        os.close(fd)
        with pytest.raises(PortBusyError, match=f"in use by process {rival.pid} "):
            open_port("left", terminal)
        os.close(open_port("left", terminal, share=True))
