"""The flight recorder's memory: a ring of the latest steps, in a file that outlives its writer.

The guardian holds the file, control writes it and the gateway copies it out. There is no lock:
each record carries its place in the endless stream and a checksum, so one that was torn or
overwritten is simply not found. The layout is private to one running daemon.
"""

import mmap
import os
import struct

RING_BYTES = 4 << 20  # about 35 s of an XLeRobot in motion, measured on the simulator

# A keyframe is the state after the step before it. An opening is a state that no recorded step led to.
STEP, KEYFRAME, OPENING, MARK = range(4)

HEADER_BYTES = mmap.PAGESIZE
HEAD, MARKED, SAVED, STOPPED = range(4)  # the header's words; only `SAVED` is the gateway's to write
MAGIC = b"\xc1FR\xc1"
SEAL = struct.Struct("<4sI")  # magic, and the checksum of all that follows
PREFIX = struct.Struct("<QIBd")  # place, length of the payload, kind, time


def map_file(fd: int, length: int) -> mmap.mmap:
    """Every page is touched now, so that no tick has to wait for one."""
    os.ftruncate(fd, HEADER_BYTES + RING_BYTES)
    return mmap.mmap(fd, length, mmap.MAP_SHARED | mmap.MAP_POPULATE)
