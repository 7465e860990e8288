"""Starting and ending one of the guardian's children."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys

from robotd.common import processes


class Process:
    """It has ended as soon as it is readable. Raises OSError if it cannot be started."""

    def __init__(self, module: str, given: processes.Wiring) -> None:
        self._popen = subprocess.Popen(
            [sys.executable, "-m", module, json.dumps(dataclasses.asdict(given))],
            pass_fds=given.descriptors(),
            stdin=subprocess.DEVNULL,
        )
        self.pid = self._popen.pid
        try:
            self._fd = os.pidfd_open(self.pid)
        except OSError:
            self.kill()  # it could not be watched
            raise
        # The gateway is who hears a stop, so other programs on this computer must not starve it.
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self.pid, processes.CHILD_NICENESS)

    def fileno(self) -> int:
        return self._fd

    def kill(self) -> None:
        self._popen.kill()

    def close(self) -> str:
        """How it ended. It is not waited for."""
        os.close(self._fd)
        status = self._popen.poll()
        if status is None:
            return "stuck, and not yet gone"
        return f"signal {-status}: {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
