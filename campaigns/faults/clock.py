"""A wall clock that jumps for the daemon's processes, and for nothing else on the computer."""

import shutil
import subprocess
import sys
from pathlib import Path

from sim.errors import SimError


class WallClock:
    """Start the daemon with `env`. Raises SimError if the small library for this cannot be compiled."""

    def __init__(self, folder: Path) -> None:
        library, self._file = folder / "clock_shift.so", folder / "clock_shift"
        if not shutil.which("cc"):
            raise SimError("Shifting the daemon's wall clock needs a C compiler. Install gcc or clang.")
        source = Path(__file__).with_name("clock_shift.c")
        built = subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl"], capture_output=True, text=True
        )
        if built.returncode:
            raise SimError(f"{source} did not compile: {built.stderr}")
        self._file.write_bytes(bytes(8))
        self.env = {"LD_PRELOAD": str(library), "CLOCK_SHIFT_FILE": str(self._file)}

    def shift(self, seconds: int) -> None:
        with self._file.open("r+b") as file:
            file.write(seconds.to_bytes(8, sys.byteorder, signed=True))
