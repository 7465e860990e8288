"""Real-time priority that gives itself up before it can starve the machine."""

import contextlib
import ctypes
import os
import resource
import signal
import time
from pathlib import Path

FIFO_PRIORITY = 90  # above any daemon: real servos do not wait for the host's scheduler
GIVE_UP_ABOVE_SHARE = 0.6
RETAKE_BELOW_SHARE = 0.3
LONGEST_RUN_US = 300_000
_MCL_CURRENT, _MCL_ONFAULT = 1, 4


class Priority:
    def __init__(self, wanted: bool) -> None:
        self.held = False
        self._wanted = wanted and hasattr(os, "sched_setscheduler")
        self._since = (time.monotonic(), time.process_time())
        with contextlib.suppress(OSError):  # without priority, timers are 50 us late by default
            Path("/proc/self/timerslack_ns").write_text("1")
        if self._wanted:
            # Should the loop ever spin without reaching `review`, the kernel raises this signal.
            with contextlib.suppress(ValueError):  # only the main thread can take a signal
                signal.signal(signal.SIGXCPU, lambda *_: self._hold(False))
                resource.setrlimit(resource.RLIMIT_RTTIME, (LONGEST_RUN_US, resource.RLIM_INFINITY))
            self._hold(True)
            # A page that the kernel took back would silence every servo until the disk had returned it.
            ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)

    def review(self) -> None:
        now_s, cpu_s = time.monotonic(), time.process_time()
        share = (cpu_s - self._since[1]) / (now_s - self._since[0])
        self._since = (now_s, cpu_s)
        if self.held and share > GIVE_UP_ABOVE_SHARE:
            self._hold(False)
        elif self._wanted and not self.held and share < RETAKE_BELOW_SHARE:
            self._hold(True)

    def _hold(self, held: bool) -> None:
        policy = (os.SCHED_FIFO if held else os.SCHED_OTHER) | os.SCHED_RESET_ON_FORK
        try:
            os.sched_setscheduler(0, policy, os.sched_param(FIFO_PRIORITY if held else 0))
        except OSError:
            self._wanted = False
        else:
            self.held = held
