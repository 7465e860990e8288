"""How the three processes find each other. Standard library only, since the guardian imports it.

The guardian makes every socket and passes each child its ends, with one JSON argument that names
them. The gateway is never given a serial port.
"""

import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Each process starts here, so that `-m` finds this very robotd and nothing from the owner's folder.
IMPORT_ROOT = Path(__file__).resolve().parents[2]
SHUTDOWN = "daemon.shutdown"  # the one stop that does not latch: control holds the robot and exits
# The guardian sends a child this with the descriptor of a config that differs only in its grants.
RELOAD = b"reload"
RELOADED = ("grant.reloaded", "The owner has changed the grants. Send the command again.")
PING_PERIOD_S = 0.05
# Control stops the robot when the gateway has been silent this long: /estop could not be heard.
GATEWAY_DEADLINE_S = 0.4
# Below the kernel's interrupt threads (50), which carry USB. A spinning loop cannot starve its guardian.
CONTROL_PRIORITY, GUARDIAN_PRIORITY = 40, 45
CHILD_NICENESS = -10
HEADER_CHIP = "header"  # as `gpio.chip`: the chip of a Pi's pin header, whichever number it has
_MCL_CURRENT, _MCL_ONFAULT = 1, 4

# The guardian answers each heartbeat with one of these. While a stop is held, it cannot be reset.
CLEAR, PRESSED, GPIO_LOST = b".", b"pressed", b"lost"
HELD_STOPS = {
    PRESSED: ("stop.button", "The stop button is pressed, or its wire is cut. Release it, then reset."),
    GPIO_LOST: (
        "gpio.lost",
        "A GPIO line of the hardware stop is lost. Mend it, restart robotd, then reset.",
    ),
}


@dataclass(frozen=True)
class GatewayWiring:
    config_fd: int  # the validated Config, as msgpack
    link_fd: int  # SOCK_SEQPACKET: intents out, events in
    stop_fd: int  # SOCK_SEQPACKET: `stop_message` out
    listen_fd: int  # the bound, listening HTTP socket
    lifeline_fd: int  # `RELOAD` in, the `edition` being served out; end-of-file tells it to leave
    guardian_pid: int
    flight_fd: int  # the flight recorder's ring

    def descriptors(self) -> tuple[int, ...]:
        return self.config_fd, self.link_fd, self.stop_fd, self.listen_fd, self.lifeline_fd, self.flight_fd


@dataclass(frozen=True)
class ControlWiring:
    config_fd: int  # only control's `Settings`, as msgpack
    link_fd: int
    stop_fd: int
    guardian_fd: int  # SOCK_SEQPACKET: heartbeats out, an answer back for each
    ports: dict[str, int]  # bus name to descriptor; a bus that is unplugged has none
    cause: dict[str, str] | None  # start stopped, for this reason
    pose: dict[str, Any]  # the last known `Pose`
    pose_slack_ticks: int  # how far a wheel may have turned since, with the pose still good
    flight_fd: int

    def descriptors(self) -> tuple[int, ...]:
        own = self.config_fd, self.link_fd, self.stop_fd, self.guardian_fd, self.flight_fd
        return *own, *self.ports.values()


Wiring = ControlWiring | GatewayWiring


def stop_message(code: str, detail: str, request_id: int = 0) -> bytes:
    """A stop for control. One with a `request_id` is answered by a `Result`."""
    return json.dumps({"code": code, "detail": detail, "id": request_id}).encode()


def read_all(fd: int) -> bytes:
    """A whole inherited file, without moving the offset that other processes share."""
    return os.pread(fd, os.fstat(fd).st_size, 0)


def edition(config_fd: int) -> int:
    """Tells one config from another, in any process that has it open."""
    return os.fstat(config_fd).st_ino


def boot_id() -> str:
    """Names the boot that the monotonic clock counts from."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def ignore_terminal_signals() -> None:
    """Ctrl-C reaches every process of the group, and only the guardian may act on it."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)


def take_realtime_priority(priority: int) -> bool:
    """Whether SCHED_FIFO was granted. Children never inherit it."""
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except OSError:
        return False
    return True


def lock_memory() -> None:
    """Where it is permitted, keep this process's pages in memory, so that a stop never waits for the card.

    Later mappings are left out: locking them too could make an allocation fail at the limit.
    """
    import ctypes  # late, so that `robotd halt` starts no slower

    ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)
