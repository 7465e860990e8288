"""Passing the heartbeat's line between a guardian and `standby`."""

import contextlib
import socket
import time

from robotd.guardian import sockets
from robotd.guardian.gpio import LineBusyError, Pin

TAKE, GIVE = b"take", b"give"


def _tell(state_dir: str, word: bytes) -> bool:
    with contextlib.suppress(OSError), sockets.address(state_dir, sockets.STANDBY) as path:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            sender.sendto(word, path)
        return True
    return False


def take_back(state_dir: str, chip: str, line: int | None, patience_s: float) -> Pin | None:
    """A guardian with no heartbeat of its own recalls the standby too: its wheels will turn unwatched."""
    give_up_s = time.monotonic() + (patience_s if _tell(state_dir, GIVE) else 0.0)
    while line is not None:
        try:
            return Pin(chip, line)
        except LineBusyError:
            if time.monotonic() > give_up_s:
                raise
            time.sleep(0.005)
    return None


def hand_over(state_dir: str, pin: Pin) -> bool:
    pin.release()
    return _tell(state_dir, TAKE)
