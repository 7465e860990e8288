"""A slow computer, for one process alone."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from robotd.common import processes

PERIOD_S = 0.1  # the kernel's default for a quota
_CPU_GROUPS = Path("/sys/fs/cgroup/cpu")


@contextlib.contextmanager
def throttled(pid: int, share: float) -> Iterator[None]:
    """Hold a process to this share of one core: by a cgroup where one may be made, or else by signals."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_quota(pid, share))
        except OSError:
            stack.enter_context(_pausing(pid, share))
        yield


@contextlib.contextmanager
def _quota(pid: int, share: float) -> Iterator[None]:
    """In a group below its own, so that any limit it has still holds."""
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    own = next((path for _, controllers, path in lines if "cpu" in controllers.split(",")), None)
    if own is None:
        raise FileNotFoundError("only a version 1 hierarchy lets a group with processes have a child")
    home = _CPU_GROUPS / own.lstrip("/")
    group = home / f"robotd-throttle-{pid}"
    group.mkdir()
    try:
        (group / "cpu.cfs_period_us").write_text(str(round(PERIOD_S * 1e6)))
        (group / "cpu.cfs_quota_us").write_text(str(round(PERIOD_S * share * 1e6)))
        (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        for member in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (home / "cgroup.procs").write_text(member)
        group.rmdir()


@contextlib.contextmanager
def _pausing(pid: int, share: float) -> Iterator[None]:
    """As a quota does: once it has used its share of a period, it is paused until the next."""
    handle, done = os.pidfd_open(pid), threading.Event()
    cpu_clock = ~pid << 3 | 2  # what clock_getcpuclockid(3) gives

    def work() -> None:
        processes.take_realtime_priority(1)
        with contextlib.suppress(OSError):  # it has ended
            while not done.is_set():
                next_s, most_s = time.monotonic() + PERIOD_S, time.clock_gettime(cpu_clock) + PERIOD_S * share
                while (left_s := most_s - time.clock_gettime(cpu_clock)) > 0 and time.monotonic() < next_s:
                    time.sleep(min(left_s, 0.002))
                signal.pidfd_send_signal(handle, signal.SIGSTOP)
                done.wait(next_s - time.monotonic())
                signal.pidfd_send_signal(handle, signal.SIGCONT)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        os.close(handle)
