"""`robotd heartbeat`: keeps the relay closed between one guardian and the next, so that the arms hold.

It is handed the line only by a guardian that leaves with every wheel confirmed at rest. The kernel
gives a line to one process at a time, so it can never beat for a guardian that is withholding.
"""

import contextlib
import select
import socket
import sys

from robotd.common import processes
from robotd.common.errors import SetupError
from robotd.guardian import log, sockets
from robotd.guardian.gpio import Pin
from robotd.guardian.hardware import TOGGLE_S
from robotd.guardian.heartbeat import GIVE, TAKE


def keep(state_dir: str, chip: str, line: int) -> int:
    try:
        words = sockets.bind(state_dir, sockets.STANDBY, socket.SOCK_DGRAM)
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
            if word == GIVE and pin:
                pin.release()
                pin = None
            elif word == TAKE and not pin:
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
