"""Confinement for a kernel without Landlock, such as Raspberry Pi OS's: a view of the files of one's own.

In it what is closed is covered up, and the rest is read-only. A process in another user namespace may
not trace the daemon or look through its /proc, and without capabilities it cannot take the covers off.
"""

import ctypes
import os
import struct
from collections.abc import Collection
from pathlib import Path

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
# These calls have the same numbers on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_HERE, _RECURSIVE, _CLONE, _FROM_DESCRIPTOR = -100, 0x8000, 1, 4
_READ_ONLY, _BIND, _PRIVATE = 1, 0x1000, 0x40000
_CAPABILITIES_3, _PR_SET_NO_NEW_PRIVS = 0x20080522, 38

_libc = ctypes.CDLL(None, use_errno=True)


def enter(closed: Collection[Path], readable: Collection[Path], writable: Collection[Path]) -> bool:
    """False if the kernel or the service forbids it, or this process has a second thread."""
    user, group, folder = os.geteuid(), os.getegid(), Path.cwd()
    try:
        _checked(_libc.unshare(_NEW_USER | _NEW_MOUNTS))
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            Path("/proc/self", name).write_text(text)
        _set("/", 0, _PRIVATE)
        opened = {path: False for path in readable if any(map(path.resolve().is_relative_to, closed))}
        opened |= dict.fromkeys(writable, True)
        copies = {path: (_copy(path), path.is_dir()) for path in sorted(opened) if path.exists()}
        for path in sorted(closed, reverse=True):  # files first, while /dev/null can still cover them
            if os.path.isfile(path):  # noqa: PTH113
                _checked(_libc.mount(b"/dev/null", bytes(path), None, _BIND, None))
        for path in sorted(closed):
            if os.path.isdir(path):  # noqa: PTH112
                _checked(_libc.mount(b"none", bytes(path), b"tmpfs", 0, None))
        for path, (_, is_folder) in copies.items():
            (path.resolve() if is_folder else path.resolve().parent).mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.resolve().touch()
        _set("/", _READ_ONLY)
        for path, (copy, _) in copies.items():
            _checked(_libc.syscall(_MOVE_MOUNT, copy, b"", _HERE, bytes(path.resolve()), _FROM_DESCRIPTOR))
            os.close(copy)
            if not opened[path]:
                _set(str(path), _READ_ONLY)
        os.chdir(folder if folder.is_dir() else "/")  # or it would stay beneath a cover
        _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        _checked(_libc.capset(struct.pack("Ii", _CAPABILITIES_3, 0), bytes(24)))
    except OSError:
        return False
    return True


def _copy(path: Path) -> int:
    return _checked(_libc.syscall(_OPEN_TREE, _HERE, bytes(path), _CLONE | _RECURSIVE | os.O_CLOEXEC))


def _set(path: str, attributes: int, propagation: int = 0) -> None:
    change = struct.pack("QQQQ", attributes, 0, propagation, 0)
    size = ctypes.c_size_t(len(change))
    _checked(_libc.syscall(_MOUNT_SETATTR, _HERE, os.fsencode(path), _RECURSIVE, change, size))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
