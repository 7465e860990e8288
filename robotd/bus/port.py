"""Opening a serial port so that robotd is its only user."""

import contextlib
import errno
import fcntl
import os
import termios
from pathlib import Path

import serial

from robotd.common.errors import SetupError

BAUD = 1_000_000


class PortError(SetupError):
    """`problem` is the message without the config's key, and `holder` a process's id and description."""

    def __init__(self, bus: str, problem: str, holder: tuple[int, str] | None = None) -> None:
        super().__init__(f"buses.{bus}: {problem}")
        self.problem, self.holder = problem, holder


class PortBusyError(PortError):
    pass


def open_port(bus: str, path: str, *, share: bool = False) -> int:
    """A locked, non-blocking descriptor at 1 Mbaud.

    With `share`, a program that holds the port without a lock is no obstacle: a stop must get through.
    """
    device = os.path.realpath(path)
    try:
        # Opened plainly at first, as pyserial would change the settings under whoever is using it.
        probe = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        is_terminal = os.isatty(probe)
        os.close(probe)
        if not is_terminal:
            raise OSError(errno.ENOTTY, "not a terminal")
        if not share and (holder := _holder(device)):
            raise _busy(bus, path, holder)
        port = serial.Serial(path, BAUD, timeout=0, exclusive=True)
    except (serial.SerialException, termios.error, OSError) as error:
        raise _explain(bus, path, error, device) from None
    with port:
        with contextlib.suppress(ValueError):  # only some adapters have a latency timer to shorten
            port.set_low_latency_mode(True)
        # This keeps out programs that ignore locks. On a pseudo-terminal the flag would outlive
        # us, and lock out our own next start.
        if not device.startswith("/dev/pts/"):
            fcntl.ioctl(port.fileno(), termios.TIOCEXCL)
        return os.dup(port.fileno())


def _holder(device: str) -> tuple[int, str] | None:
    """Another process with the device open, among those that this user may look into."""
    for process in Path("/proc").glob("[0-9]*"):
        links = set()
        with contextlib.suppress(OSError):
            for fd in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    link = str(fd.readlink())
                    # In a container, the same name can be another device.
                    if link != device or fd.samefile(device):
                        links.add(link)
            # Whoever holds a pseudo-terminal's master is the far end of the wire, not a rival.
            far_end = device.startswith("/dev/pts/") and any(link.endswith("/ptmx") for link in links)
            if device in links and not far_end and int(process.name) != os.getpid():
                name = (process / "comm").read_text().strip()
                return int(process.name), f"process {process.name} ({name!r})"
    return None


def _busy(bus: str, path: str, holder: tuple[int, str] | None) -> SetupError:
    return PortBusyError(
        bus,
        f"{path} is already in use by {holder[1] if holder else 'another program'}. "
        "End that program first; if it is robotd, `robotd stop` stops the robot.",
        holder,
    )


def _explain(bus: str, path: str, error: Exception, device: str) -> SetupError:
    number = getattr(error, "errno", None)
    if number in (errno.EAGAIN, errno.EBUSY):
        return _busy(bus, path, _holder(device))
    if number in (errno.ENOENT, errno.ENOTDIR):
        advice = "does not exist. Plug the adapter in, or correct the path (see `ls /dev/serial/by-id`)."
    elif number in (errno.ENOTTY, errno.EISDIR):
        advice = "is not a serial port. Correct the path (see `ls /dev/serial/by-id`)."
    elif number == errno.EACCES:
        advice = "may not be opened by this user. Add the user to the dialout group, and log in again."
    else:
        advice = f"cannot be used as a serial port ({error}). Check the path and the adapter."
    return PortError(bus, f"{path} {advice}")
