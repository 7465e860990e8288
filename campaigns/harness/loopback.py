"""A private sound card whose microphone hears its speaker: PulseAudio with a null sink."""

import contextlib
import ctypes.util
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from sim.errors import SimError
from sim.harness.daemon import end_with_parent, wait_for

DEVICE = "pulse"
_RAW = ("--raw", "--format=s16le", "--rate=16000", "--channels=1")
_LOUD = 500  # of 32,767


class Loopback:
    """A program reaches it as the ALSA device `DEVICE`, given `env`."""

    def __enter__(self) -> Self:
        if not (shutil.which("pulseaudio") and ctypes.util.find_library("portaudio")):
            raise SimError("PulseAudio or PortAudio is missing. `make speech` installs it.")
        with contextlib.ExitStack() as cleanup:
            # Not a test's own folder, whose name can be too long for a socket.
            self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="loopback")))
            socket = self.folder / "socket"
            self.env = {"PULSE_SERVER": f"unix:{socket}"}
            own = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"), str(self.folder))
            self._env = {**os.environ, **self.env, **own, "LC_ALL": "C"}
            command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--disable-shm", "--use-pid-file=no"]
            command += ["--log-level=info", "--log-target=stderr"]
            # A null sink that may rewind loses what its monitor has already given out.
            command += ["-L", "module-null-sink norewinds=1 rate=16000 channels=1"]
            command += ["-L", f"module-native-protocol-unix auth-anonymous=1 socket={socket}"]
            log = cleanup.enter_context((self.folder / "log").open("wb"))
            self.process = subprocess.Popen(command, env=self._env, stderr=log, preexec_fn=end_with_parent)
            cleanup.callback(self.process.wait)
            cleanup.callback(self.process.kill)
            wait_for("PulseAudio to start", lambda: "Daemon startup complete" in self._log())
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def recordings(self) -> int:
        """How often the microphone has been opened, by the sound server's own account."""
        return self._log().count("Created output")

    def recording(self) -> bool:
        return self.recordings() > self._log().count("Freeing output")

    def playing(self) -> bool:
        log = self._log()
        return log.count("Created input") > log.count("Freeing input")

    def play(self, pcm: bytes) -> None:
        """16-bit mono at 16 kHz."""
        subprocess.run(["pacat", "--latency-msec=100", *_RAW], input=pcm, env=self._env, check=True)

    @contextlib.contextmanager
    def tapped(self) -> Iterator[list[float]]:
        """Fills a list with the monotonic time of every 10 ms in which the speaker sounds."""
        loud_s: list[float] = []
        began = threading.Event()
        command = ["parec", "--latency-msec=10", *_RAW]
        with subprocess.Popen(command, env=self._env, stdout=subprocess.PIPE) as tap:

            def follow() -> None:
                while tap.stdout and len(block := tap.stdout.read(320)) == 320:
                    began.set()
                    if np.frombuffer(block, np.int16).max() > _LOUD:
                        loud_s.append(time.monotonic())

            reader = threading.Thread(target=follow)
            reader.start()
            try:
                wait_for("the tap to hear", began.is_set)
                yield loud_s
            finally:
                tap.kill()
                reader.join()

    def _log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")
