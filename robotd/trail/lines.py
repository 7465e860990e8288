"""The bytes of a trail: how a line is hashed and signed, and what an unfinished write looks like."""

import fcntl
import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar, Union

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from robotd.trail.events import CORE_KINDS, CoreEvent, Entry, Unknown, feature_kinds

GENESIS = b"0" * 64
MAX_LINE_BYTES = 4 << 20
BATCH_BYTES = 64 << 10  # a write ends with the event that passes this
MAX_UNSIGNED = 1000  # events between two checkpoints

# The robot's key also signs tokens, and no token can begin like this.
_DOMAIN = b"robotd trail checkpoint v1\0"
_ROTATED_DOMAIN = b"robotd trail rotated v1\0"
_OPENING = b'{"hash":"'
_HASH, _BODY = slice(9, 73), slice(75, None)
_SIGNATURE_BYTES = 128 + len(b'"}}\n')
_SECTOR_BYTES = 512
READERS = "readers.lock"
_NAME = re.compile(r"[0-9]{10}\.jsonl")
_KIND = re.compile(r"[a-z_]{1,32}")

Stamp = tuple[float, float]  # Unix time and monotonic time
_E = TypeVar("_E")


class _Line(Entry, Generic[_E], frozen=True):
    event: _E  # type: ignore[assignment]


@functools.cache
def _decoder(*kinds: Any) -> Callable[[bytes], _Line[Any]]:
    return msgspec.json.Decoder(_Line[Union[kinds]]).decode  # type: ignore[valid-type]  # noqa: UP007


_decode_known = _decoder(CoreEvent)


@dataclass
class Chain:
    """The last line's number and hash."""

    seq: int = 0
    hash: bytes = GENESIS

    def line(self, stamp: Stamp, event: bytes, share: str = "") -> bytes:
        ending = b',"share":%b}\n' % msgspec.json.encode(share) if share else b"}\n"
        return self._link(self._begin(stamp) + event + ending)

    def checkpoint(self, stamp: Stamp, reason: str, key: Ed25519PrivateKey) -> bytes:
        body = self._begin(stamp) + b'{"type":"checkpoint","reason":"%b","signature":"' % reason.encode()
        return self._link(body + key.sign(_DOMAIN + self.hash + body).hex().encode() + b'"}}\n')

    def _begin(self, stamp: Stamp) -> bytes:
        return b'"seq":%d,"at":%.3f,"t":%.3f,"event":' % (self.seq + 1, *stamp)

    def _link(self, body: bytes) -> bytes:
        self.seq, self.hash = self.seq + 1, sha256(self.hash + body).hexdigest().encode()
        return b'%b%b",%b' % (_OPENING, self.hash, body)

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash.decode()}"


def rotated(previous: bytes, first: int, last: Entry, file: int, key: Ed25519PrivateKey) -> bytes:
    """The line that stands for those from number `first` to `last`, which followed the hash `previous`."""
    signed = b'%b%b","seq":%d,"at":%.3f,"t":%.3f,' % (_OPENING, last.hash.encode(), last.seq, last.at, last.t)
    signed += b'"event":{"type":"rotated","first":%d,"file":%d,"signature":"' % (first, file)
    return signed + key.sign(_ROTATED_DOMAIN + previous + signed).hex().encode() + b'"}}\n'


def parse(line: bytes) -> Entry | None:
    try:
        return _decode(line) if line.endswith(b"\n") else None
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return None


def _decode(line: bytes) -> Entry | None:
    """The features' kinds are learnt at the first line that has one, so a bare daemon imports none."""
    global _decode_known
    try:
        return _decode_known(line)
    except msgspec.ValidationError:
        plain = _decoder(dict[str, Any])(line)
    kind = plain.event.pop("type", None)
    if not (isinstance(kind, str) and _KIND.fullmatch(kind)) or kind in CORE_KINDS:
        return None
    if kind not in feature_kinds():
        return _Line(plain.hash, plain.seq, plain.at, plain.t, Unknown(kind, plain.event), plain.share)
    _decode_known = _decoder(CoreEvent, *feature_kinds().values())
    return _decode_known(line)


def hash_of(line: bytes) -> bytes:
    return line[_HASH]


def follows(line: bytes, previous: bytes) -> bool:
    return line.startswith(b'%b%b",' % (_OPENING, sha256(previous + line[_BODY]).hexdigest().encode()))


def is_signed(line: bytes, previous: bytes, key: Ed25519PublicKey) -> bool:
    return _bears_signature(_DOMAIN + previous, line[_BODY], key)


def is_signed_rotation(line: bytes, previous: bytes, key: Ed25519PublicKey) -> bool:
    """Its hash cannot be worked out again, so the signature covers that too."""
    return _bears_signature(_ROTATED_DOMAIN + previous, line, key)


def _bears_signature(prefix: bytes, text: bytes, key: Ed25519PublicKey) -> bool:
    signed, written = text[:-_SIGNATURE_BYTES], text[-_SIGNATURE_BYTES:]
    try:
        signature = bytes.fromhex(written[:128].decode())
        key.verify(signature, prefix + signed)
    except (InvalidSignature, ValueError):
        return False
    return written == signature.hex().encode() + b'"}}\n'


def read_lines(file: BinaryIO) -> Iterator[bytes]:
    """A line past the limit comes in pieces, none of which parses."""
    return iter(lambda: file.readline(MAX_LINE_BYTES), b"")


def torn_bytes(line: bytes, file: BinaryIO) -> int:
    """How much a power cut left unfinished, from this unreadable line on; 0 if it is no such thing.

    A cut leaves the start of a line, or zeros where sectors of the last write never landed.
    """
    start = file.tell() - len(line)
    if not line.endswith(b"\n"):
        overwritten = parse(line[:-1] + b"\n") is not None and not line.endswith(b"\0")
        return 0 if overwritten or len(line) == MAX_LINE_BYTES else len(line)
    hole_ends = start + line.rfind(b"\0") + 1
    if hole_ends == start or hole_ends % _SECTOR_BYTES:
        return 0
    rest = file.read(2 * BATCH_BYTES)
    file.seek(start + len(line))
    return len(line) + len(rest) if len(rest) < 2 * BATCH_BYTES else 0


def file_name(number: int) -> str:
    return f"{number:010}.jsonl"


def segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _NAME.fullmatch(path.name))


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """While anyone reads the folder, rotation joins none of its files."""
    with ExitStack() as stack:
        with suppress(OSError):  # a copy of a trail need not have the lock's file
            lock = os.open(folder / READERS, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield


@contextmanager
def unread(folder: Path) -> Iterator[bool]:
    """Whether nobody is reading the folder. If so, nobody starts until the block ends."""
    with (folder / READERS).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True
