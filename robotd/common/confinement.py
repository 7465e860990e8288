"""What a worker gives up before it loads a model, or hands a caller's data to C libraries."""

import ctypes
import mmap
import os
import resource
import signal
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from robotd.common import namespaces

_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
# Landlock's calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_VERSION_1, _REFER, _TRUNCATE = (1 << 13) - 1, 1 << 13, 1 << 14
_TCP, _CONNECT_TCP, _NET_PORT, _SCOPE_SIGNAL = 3, 2, 2, 2
_DEVICES = ("null", "zero", "random", "urandom")

_libc = ctypes.CDLL(None, use_errno=True)


def step_back() -> None:
    """The gateway's priority and its standing with the OOM killer are inherited, and must not be kept."""
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the recording
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, max(0, os.getpriority(os.PRIO_PROCESS, 0)))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def keep_offline() -> None:
    """Left alone, ONNX Runtime reports its use to its maker, and the model hub's library looks for news."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}


def spare_cores() -> int:
    """For a model's threads. One core is left to the robot."""
    return max(1, len(os.sched_getaffinity(0)) - 1)


def may_write_code() -> bool:
    """Not under systemd's MemoryDenyWriteExecute."""
    try:
        mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC).close()
    except OSError:
        return False
    return True


def landlock_version() -> int:
    """Below 1 without Landlock."""
    return int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION))


def confine(
    private: Iterable[Path],
    readable: Iterable[Path],
    scratch: Path,
    tcp: bool,
    *,
    devices: Iterable[str] = (),
    port: int | None = None,
    closed_port: int | None = None,
    shm: bool = True,
) -> bool:
    """Close `private`, but for `readable`, and all devices but `devices`. False if that cannot be done.

    Only `scratch` and, with `shm`, /dev/shm stay writable.
    Without `tcp`, only `port` can be connected to; with it, all but `closed_port`. That needs Landlock 4.
    Call it before any thread is started.
    """
    closed = {Path("/dev"), *(path.resolve() for path in private)}
    writable = [scratch, *(Path("/dev", name) for name in (*_DEVICES, *devices, *["shm"] * shm))]
    version = landlock_version()
    if version < 1:
        return namespaces.enter(closed, [*readable], writable)
    every = _VERSION_1 | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    network = 0 if version < 4 else _TCP if not tcp else _CONNECT_TCP if closed_port else 0
    handled = struct.pack("QQQ", every, network, _SCOPE_SIGNAL if version >= 6 else 0)
    ruleset = _libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    if ruleset < 0:
        return False
    for path in (*_all_but(Path("/"), closed), *readable):
        _allow(ruleset, path, _READ)
    for path in writable:
        _allow(ruleset, path, every)
    for each in () if not network else range(1, 1 << 16) if tcp else [port]:
        if each and each != closed_port:
            _libc.syscall(_ADD_RULE, ruleset, _NET_PORT, struct.pack("QQ", _CONNECT_TCP, each), 0)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    confined: bool = _libc.syscall(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return confined


def _all_but(folder: Path, closed: set[Path]) -> Iterator[Path]:
    """Landlock can only allow, so closing a folder means allowing all that lies beside the way to it."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path in closed or path.is_symlink():
                continue
            if any(other.is_relative_to(path) for other in closed):
                yield from _all_but(path, closed)
            else:
                yield path


def _allow(ruleset: int, path: Path, access: int) -> None:
    with suppress(OSError):
        if not path.is_dir():
            access &= _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
        fd = os.open(path, os.O_PATH)
        _libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, fd), 0)
        os.close(fd)
