"""A wall clock that jumps and a disk that is slow, for the daemon's processes and nothing else."""

import shutil
import subprocess
import sys
from pathlib import Path

from sim.errors import SimError

NO_COMPILER = "Shifting the daemon's wall clock or slowing its disk needs a C compiler. Install gcc or clang."


class Shim:
    """Start the daemon with `env`. Raises SimError if the small library for this cannot be compiled."""

    def __init__(self, folder: Path) -> None:
        library, self._file = folder / "shim.so", folder / "shim"
        if not shutil.which("cc"):
            raise SimError(NO_COMPILER)
        source = Path(__file__).with_name("shim.c")
        built = subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl"], capture_output=True, text=True
        )
        if built.returncode:
            raise SimError(f"{source} did not compile: {built.stderr}")
        self._file.write_bytes(bytes(16))
        self.env = {"LD_PRELOAD": str(library), "SHIM_FILE": str(self._file)}

    def shift_clock(self, seconds: int) -> None:
        self._set(0, seconds)

    def slow_disk(self, seconds: float) -> None:
        """Each `fsync` then takes this much longer."""
        self._set(1, round(seconds * 1e6))

    def _set(self, index: int, value: int) -> None:
        with self._file.open("r+b") as file:
            file.seek(8 * index)
            file.write(value.to_bytes(8, sys.byteorder, signed=True))
