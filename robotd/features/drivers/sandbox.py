"""Where a model's draft may run: no sockets, devices or new processes, and none of the owner's files.

Landlock closes the files. It leaves UDP, local sockets, a file's mode and, on older kernels, signals open, so
a seccomp filter lets through only the system calls that a mock in Python needs. Standard library only.
"""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

from robotd.common import confinement

_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/localtime")
_LANDLOCK_NEEDED = 3  # before it, any readable file could be truncated

# From the kernel's headers. Each row has x86-64's numbers, then arm64's.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_ALLOWED = {
    "open files": ((0, 1, 19, 20, 17, 8, 3, 32, 292, 293, 74), (63, 64, 65, 66, 67, 62, 57, 23, 24, 59, 82)),
    "paths, which Landlock judges": ((257, 83, 258, 87, 263, 82, 264), (56, 34, 35, 38)),
    "facts about files": ((4, 6, 5, 262, 332, 217, 89, 267, 21, 269, 79), (80, 79, 291, 61, 78, 48, 17)),
    "memory": ((9, 10, 11, 25, 28, 12), (222, 226, 215, 216, 233, 214)),
    "its own signals": ((13, 14, 15, 131, 219), (134, 135, 139, 132, 128)),
    "threads": ((202, 273, 334, 24, 204, 60, 231), (98, 99, 293, 124, 123, 93, 94)),
    "waiting": ((23, 270, 7, 271, 291, 233, 232, 281, 35, 230), (72, 73, 20, 21, 22, 101, 115)),
    "facts about itself": (
        (39, 186, 102, 107, 104, 108, 63, 99, 228, 318),
        (172, 178, 174, 175, 176, 177, 160, 179, 113, 278),
    ),
    "sockets that it already has": ((44, 45, 51), (206, 207, 204)),
}
_CLONE, _SOCKETPAIR, _FCNTL, _IOCTL, _CLONE3 = (56, 220), (53, 199), (72, 25), (16, 29), 435
_CLONE_THREAD, _SOCK_DGRAM = 0x10000, 2
_PLAIN_FCNTLS, _PLAIN_IOCTLS = (1, 2, 3, 4, 1030), (0x5421, 0x5451)  # a descriptor's flags, and dup
_LOAD, _IF_EQUAL, _IF_BITS, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE, _ABSENT = ((_RETURN, 0, 0, 0x50000 | code) for code in (errno.EPERM, errno.ENOSYS))
_PR_SET_SECCOMP, _FILTER = 22, 2

_Step = tuple[int, int, int, int]


def available() -> bool:
    known = os.uname().machine in _MACHINES and sys.maxsize > 1 << 32
    return known and confinement.landlock_version() >= _LANDLOCK_NEEDED


def enter(code: Path, scratch: Path) -> bool:
    """False if this machine cannot, and then the caller must run nothing. Call it before any thread."""
    if not available():
        return False
    readable = [*map(Path, (*_SYSTEM, sys.prefix, sys.base_prefix)), Path(__file__).parents[2], code]
    if not confinement.confine(Path("/").iterdir(), readable, scratch, False, shm=False):
        return False
    steps = _program(*_MACHINES[os.uname().machine])
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    described = struct.pack("HP", len(steps), ctypes.addressof(program))
    filtered: bool = ctypes.CDLL(None).prctl(_PR_SET_SECCOMP, _FILTER, described, 0, 0) == 0
    return filtered


def _program(column: int, architecture: int) -> list[_Step]:
    def when(value: int, *then: _Step) -> list[_Step]:
        return [(_IF_EQUAL, 0, len(then), value), *then]

    def any_of(values: tuple[int, ...]) -> list[_Step]:
        return [step for value in values for step in when(value, _ALLOW)]

    first, second = (_LOAD, 0, 0, _FIRST_ARGUMENT), (_LOAD, 0, 0, _SECOND_ARGUMENT)
    return [
        *((_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _REFUSE, (_LOAD, 0, 0, _NUMBER)),
        *(step for numbers in _ALLOWED.values() for step in any_of(numbers[column])),
        # Told that clone3 is absent, the C library uses clone, whose flags can be seen.
        *when(_CLONE3, _ABSENT),
        *when(_CLONE[column], first, (_IF_BITS, 0, 1, _CLONE_THREAD), _ALLOW, _REFUSE),
        # One of a pair of datagram sockets can send to any address.
        *when(_SOCKETPAIR[column], second, (_IF_BITS, 0, 1, _SOCK_DGRAM), _REFUSE, _ALLOW),
        *when(_FCNTL[column], second, *any_of(_PLAIN_FCNTLS), _REFUSE),
        *when(_IOCTL[column], second, *any_of(_PLAIN_IOCTLS), _REFUSE),
        _REFUSE,
    ]
