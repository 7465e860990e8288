"""`robotd heartbeat`: keeps the relay closed between one guardian and the next, so that the arms hold.

It is handed the line only by a guardian that leaves with every wheel confirmed at rest. The kernel
gives a line to one process at a time, so it can never beat for a guardian that is withholding.
"""

import contextlib
import select
import socket
import sys
import time

from robotd.common import processes
from robotd.common.errors import SetupError
from robotd.guardian import log, sockets
from robotd.guardian.gpio import LineBusyError, Pin
from robotd.guardian.hardware import TOGGLE_S

_TAKE, _GIVE = b"take", b"give"


def _tell(state_dir: str, word: bytes) -> bool:
    with contextlib.suppress(OSError), sockets.address(state_dir, sockets.KEEPER) as path:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            sender.sendto(word, path)
        return True
    return False


def take_back(state_dir: str, chip: str, line: int | None, patience_s: float) -> Pin | None:
    """A guardian with no heartbeat of its own recalls the keeper too: its wheels will turn unwatched."""
    give_up_s = time.monotonic() + (patience_s if _tell(state_dir, _GIVE) else 0.0)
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
    return _tell(state_dir, _TAKE)


def keep(state_dir: str, chip: str, line: int) -> int:
    try:
        words = sockets.bind(state_dir, sockets.KEEPER, socket.SOCK_DGRAM)
    except OSError as error:
        log.say(f"state_dir {state_dir} cannot hold a socket: {error.strerror}. Run as the daemon's user.")
        return 2
    processes.take_realtime_priority(processes.CONTROL_PRIORITY)
    with contextlib.suppress(ImportError):
        import gpiod  # noqa: F401  (now, as there is no time for it at a handover)
    log.say("Ready to keep the heartbeat whenever the daemon ends with the robot at rest.")
    pin: Pin | None = None
    while True:
        word = words.recv(16) if select.select([words], (), (), TOGGLE_S if pin else None)[0] else b""
        try:
            if word == _GIVE and pin:
                pin.release()
                pin = None
            elif word == _TAKE and not pin:
                pin = Pin(chip, line)
            if pin:
                pin.toggle()
        except (SetupError, OSError) as error:
            pin = None
            log.say(f"The heartbeat cannot be kept. {error}")


if __name__ == "__main__":
    log.start()
    try:
        sys.exit(keep(sys.argv[1], sys.argv[2], int(sys.argv[3])))
    except KeyboardInterrupt:
        pass
    finally:
        log.close()
