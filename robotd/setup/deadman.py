"""A halt that outlives commissioning, since nothing can be done on the way out of `kill -9`."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from robotd.common.processes import IMPORT_ROOT


@contextlib.contextmanager
def halt_if_killed(config: Path) -> Iterator[None]:
    """A shell in a session of its own waits on a pipe. If that closes with no line in it, the shell halts."""
    halt = [sys.executable, "-m", "robotd", "halt", "--config", str(config)]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sh", *halt],
        cwd=IMPORT_ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as waiting:
        try:
            yield
        finally:
            waiting.communicate(b"\n")
