"""A worker is closed in alike with Landlock and, on a kernel without it, with namespaces."""

import ast
import os
import subprocess
import sys

import pytest

from robotd.common import confinement

WORKER = """
import ctypes, os, sys
from pathlib import Path
from robotd.common import confinement

home, bus, lent, way = Path(sys.argv[1]), *sys.argv[2:]
state = home / "state"
if way == "namespaces":
    confinement.landlock_version = lambda: -1
os.chdir(state)
private = [state, home / "key"]
if not confinement.confine(private, [state / "model"], state / "scratch", False, devices=[lent]):
    sys.exit(77)
libc = ctypes.CDLL(None)
libc.umount2(bytes(state), 2)
libc.umount2(b"/dev", 2)

def reads(path):
    try:
        return Path(path).read_text() == "text"
    except OSError:
        return False

def writes(path):
    try:
        with open(path, "wb", buffering=0) as file:
            return file.write(b"x") == 1
    except OSError:
        return False

print({
    "allowed": [
        *map(reads, (state / "model/file", home / "other")),
        *map(writes, (state / "scratch/new", lent)),
    ],
    "closed": [
        *map(reads, (state / "token", "token", home / "link/token", home / "key")),
        reads(f"/proc/{os.getppid()}/root/{home}/key"),
        *map(writes, (state / "new", state / "model/file", home / "other", home / "new", bus)),
    ],
})
"""


@pytest.mark.parametrize("way", ["landlock", "namespaces"])
def test_it_reaches_its_own_files_and_device_and_no_secret_or_bus(tmp_path, way):
    if way == "landlock" and confinement.landlock_version() < 1:
        pytest.skip("This kernel has no Landlock.")
    for name in ("state/model/file", "state/scratch/old", "state/token", "key", "other"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "link").symlink_to("state")
    bus, lent = os.openpty(), os.openpty()
    command = [sys.executable, "-c", WORKER, tmp_path, os.ttyname(bus[1]), os.ttyname(lent[1]), way]
    done = subprocess.run(command, capture_output=True, text=True)
    for end in (*bus, *lent):
        os.close(end)
    if done.returncode == 77 and not os.environ.get("CI"):
        pytest.skip("This user may make no namespaces.")
    assert done.returncode == 0, done.stderr
    assert ast.literal_eval(done.stdout) == {"allowed": [True] * 4, "closed": [False] * 10}
    assert (tmp_path / "state/scratch/new").exists()
