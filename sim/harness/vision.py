"""The vision service as a real process, on a free loopback port."""

import contextlib
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Self

from robotd.common.processes import IMPORT_ROOT
from sim.errors import SimError
from sim.harness.daemon import end_with_parent, free_port

_READY_S = 900.0  # The first start downloads the model.


class VisionProcess:
    """`robotd-vision` with `arguments`. It can be ended, or killed, and started again at the same `url`.

    It ends with the thread that started it.
    """

    def __init__(self, backend: str = "colour", *arguments: str, module: str = "vision_service") -> None:
        address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if '--tls-key' in arguments else 'http'}://{address}"
        self._command = [sys.executable, "-m", module, "--listen", address, "--backend", backend]
        self._command += arguments
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def start(self) -> None:
        """Returns once it is ready."""
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            self.process = process = subprocess.Popen(
                self._command,
                cwd=IMPORT_ROOT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
                preexec_fn=end_with_parent,
            )
            assert process.stdout
            try:
                spoke = select.select([process.stdout], (), (), _READY_S)[0]
                if not spoke or b"is ready" not in process.stdout.readline():
                    log.seek(0)
                    raise SimError(f"The vision service did not start. {log.read()[-2000:]}".strip())
            except BaseException:
                self.kill()
                raise

    def kill(self) -> None:
        self.end(0)

    def end(self, timeout_s: float = 10.0) -> int | None:
        """SIGTERM, and SIGKILL after `timeout_s`. Returns the exit status."""
        process, self.process = self.process, None
        if process is None:
            return None
        with process:
            if timeout_s:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(timeout_s)
            process.kill()
        return process.returncode


@contextlib.contextmanager
def serving(backend: str = "colour", *arguments: str) -> Iterator[str]:
    """The URL of a ready service. `backend` is "colour", "transformers", "openai" or "auto"."""
    with VisionProcess(backend, *arguments) as service:
        yield service.url
