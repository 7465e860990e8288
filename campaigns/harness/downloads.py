"""What tests and benchmarks fetch once, and keep."""

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from sim.errors import SimError

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robotd" / "test-models"


def kept(name: str, make: Callable[[Path], object]) -> Path:
    folder = FOLDER / name
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            (made := Path(scratch, name)).mkdir()
            make(made)
            if not folder.exists():
                made.rename(folder)
    return folder


def from_npm(package: str, path: str) -> bytes:
    """One file of a package, none of whose scripts is run."""
    with tempfile.TemporaryDirectory() as scratch:
        run("npm", "pack", "--silent", "--pack-destination", scratch, package)
        with tarfile.open(next(Path(scratch).iterdir())) as archive:
            file = archive.extractfile(f"package/{path}")
            assert file
            return file.read()


def run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SimError(f"`{' '.join(command)}` failed: {done.stderr[-2000:]}")
