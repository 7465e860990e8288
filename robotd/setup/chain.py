"""One servo at a time, through Feetech's SDK, on a port that robotd has locked.

The SDK's own port class takes no lock, spins while it waits, and mistakes an echo or a leftover for a
reply, so it is given `_Line` instead.
"""

import contextlib
import fcntl
import math
import os
import select
import struct
import termios
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import scservo_sdk as sdk

from firmware_limits import registers
from firmware_limits.noise import NoiseFilter, Steady
from robotd.bus import packets
from robotd.bus.port import BAUD, open_port
from robotd.bus.wire import WRITE_GAP_S, Bus
from robotd.common.errors import SetupError

ID, BAUD_CODE = 5, 6
BAUD_RATES = (BAUD, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400)  # by register 6
MULTI_TURN = 0x10
_TABLE_LENGTH = registers.TORQUE + registers.FEEDBACK_LENGTH
_REPLY_S = 0.025  # on top of the wire's time; some adapters hold bytes back for 16 ms
_TRIES = 3
_SAVE_S = 0.01  # Guess: nobody has published how long the EEPROM takes.
_SAMPLE_S = 0.011  # A servo may hold one sample of its heat for this long, so faster reads are no more proof.
_STALE_S = 5.0  # Guess: after such a gap, what was believed of a servo is found out anew.
_TCGETS2, _TCSETS2, _BOTHER = 0x802C542A, 0x402C542B, 0o010000
_TERMIOS2 = struct.Struct("=8sI24sII")


def apart(position: int, start: int) -> int:
    return (position - start + 2048) % 4096 - 2048


@dataclass(frozen=True)
class Table:
    """Registers 0 to 70 of one servo, and the status byte that came with them.

    Judge its heat, supply and faults only by `steady`, which `Chain.examine` and `Chain.watch` fill in.
    """

    data: bytes
    flags: int = 0
    steady: Steady = Steady()  # noqa: RUF009 (it is immutable)

    @property
    def settings(self) -> bytes:
        return self.data[: registers.SETTINGS_LENGTH]

    @property
    def feedback(self) -> registers.Feedback:
        return registers.decode_feedback(bytes([self.flags]) + self.data)

    @property
    def position(self) -> int:
        return self.feedback.position % 4096

    @property
    def offset(self) -> int:
        return registers.homing_offset(self.data)

    @property
    def travel(self) -> tuple[int, int]:
        low, high = (registers.word_at(self.data, address) for address in registers.TRAVEL)
        return low, high

    @property
    def firmware(self) -> str:
        return f"{self.data[0]}.{self.data[1]}"


class _Line:
    """The port as the SDK's packet handler expects it, which is why the names are not ours."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.byte_s = 10 / BAUD
        self.is_using = self.heard = self.echoes = False
        self._echo = self._waiting = b""
        self._deadline_s = 0.0

    def clearPort(self) -> None:
        termios.tcflush(self.fd, termios.TCIFLUSH)
        self._waiting, self.heard = b"", False

    def writePort(self, packet: Iterable[int]) -> int:
        self._echo = bytes(packet)
        return os.write(self.fd, self._echo)

    def setPacketTimeout(self, length: int) -> None:
        self._deadline_s = time.monotonic() + (len(self._echo) + length) * self.byte_s + _REPLY_S

    def isPacketTimeout(self) -> bool:
        return not self._waiting and time.monotonic() > self._deadline_s

    def readPort(self, length: int) -> bytes:
        while not self._waiting or (self._echo and self._echo.startswith(self._waiting)):
            left_s = self._deadline_s - time.monotonic()
            if left_s < -_REPLY_S or not (more := self.listen(left_s)):
                break
            self._waiting += more
            if self._echo and self._waiting.startswith(self._echo):
                self._waiting, self._echo, self.echoes = self._waiting[len(self._echo) :], b"", True
        data, self._waiting = self._waiting[:length], self._waiting[length:]
        if data:
            self._echo, self.heard = b"", True
        return data

    def listen(self, wait_s: float) -> bytes:
        if not select.select([self.fd], (), (), max(wait_s, 0))[0]:
            return b""
        return os.read(self.fd, 4096)


class Chain:
    """The servos on one adapter. Every method raises SetupError if the adapter goes away."""

    def __init__(self, path: str, bus: str = "") -> None:
        self.path = path
        self.fd = open_port(bus, path)
        self.garbled_replies = 0
        self._line = _Line(self.fd)
        self._sdk = sdk.PacketHandler(0)
        self._noise: dict[int, tuple[NoiseFilter, float]] = {}  # by id, with when it last took a reading

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(SetupError):
            self.set_baud(BAUD)
        os.close(self.fd)

    @property
    def echoes(self) -> bool:
        return self._line.echoes

    def _gone(self) -> SetupError:
        return SetupError(f"The adapter {self.path} stopped working. Plug it in, and run this command again.")

    def set_baud(self, baud: int) -> None:
        """The host's own rate."""
        try:
            head, flags, rest, _, _ = _TERMIOS2.unpack(fcntl.ioctl(self.fd, _TCGETS2, bytes(_TERMIOS2.size)))
            flags = flags & ~termios.CBAUD | _BOTHER
            fcntl.ioctl(self.fd, _TCSETS2, _TERMIOS2.pack(head, flags, rest, baud, baud))
        except OSError:
            raise self._gone() from None
        self._line.byte_s = 10 / baud

    def _ask(self, servo_id: int, op: int, params: bytes, length: int) -> bytes | None:
        """The status byte and data of the reply."""
        self._line.is_using = False  # the SDK leaves this set when it is interrupted
        try:
            reply, result, _ = self._sdk.txRxPacket(self._line, list(packets.packet(servo_id, op, params)))
        except (OSError, termios.error):
            raise self._gone() from None
        if result == sdk.COMM_SUCCESS and len(reply) == length + packets.REPLY_FRAME_BYTES:
            return bytes(reply[4:-1])
        self.garbled_replies += op == packets.READ and self._line.heard
        return None

    def _read(self, servo_id: int, address: int, length: int, tries: int = _TRIES) -> bytes | None:
        for _ in range(tries):
            if reply := self._ask(servo_id, packets.READ, bytes((address, length)), length):
                return reply
        return None

    def read(self, servo_id: int, tries: int = _TRIES) -> Table | None:
        reply = self._read(servo_id, 0, _TABLE_LENGTH, tries)
        return Table(reply[1:], reply[0]) if reply else None

    def table(self, servo_id: int) -> Table:
        if table := self.read(servo_id, 2 * _TRIES):
            return table
        raise self._silent(servo_id)

    def _silent(self, servo_id: int) -> SetupError:
        return SetupError(f"Id {servo_id} on {self.path} stopped answering. Check its cable and its power.")

    def examine(self, ids: Iterable[int]) -> dict[int, Table]:
        """Read these afresh until their heat, supply and faults are known. Silent ones are left out."""
        waiting = list(ids)
        tables: dict[int, Table] = {}
        self._noise |= {servo_id: (NoiseFilter(), -math.inf) for servo_id in waiting}
        while waiting:
            read = {i: self._filtered(i, table) for i in waiting if (table := self.read(i, 2 * _TRIES))}
            tables |= {i: table for i, table in read.items() if table.steady.known}
            if waiting := [i for i in read if i not in tables]:
                time.sleep(_SAMPLE_S)
        return tables

    def watch(self, servo_id: int) -> Table:
        """One more reading of a servo that is followed, or else all that it takes to know it."""
        if servo_id in self._noise and time.monotonic() - self._noise[servo_id][1] < _STALE_S:
            table = self._filtered(servo_id, self.table(servo_id))
            if table.steady.known:
                return table
        if servo_id not in (tables := self.examine([servo_id])):
            raise self._silent(servo_id)
        return tables[servo_id]

    def _filtered(self, servo_id: int, table: Table) -> Table:
        (noise, taken_s), now_s = self._noise[servo_id], time.monotonic()
        if now_s - taken_s >= _SAMPLE_S:
            noise.take(table.feedback)
            self._noise[servo_id] = noise, now_s
        return replace(table, steady=noise.steady)

    def is_crowded(self, servo_id: int) -> bool:
        """Servos that share an id talk over each other, so whatever differs between them never arrives whole.

        Two replies can merge into a sound one by chance, hence several reads. Noise spoils only some tries.
        """
        for address, length in ((0, _TABLE_LENGTH), (56, 1), (57, 1), (registers.OFFSET, 2), (56, 8)):
            before = self.garbled_replies
            if not self._read(servo_id, address, length, 5) and self.garbled_replies - before >= 4:
                self.garbled_replies = before
                return True
        return False

    def sweep(self, ids: Iterable[int]) -> set[int]:
        """Who is there. Each is asked in turn without waiting, since a reply names its sender."""
        heard, line = b"", self._line
        try:
            line.clearPort()
            for servo_id in ids:
                os.write(self.fd, packets.packet(servo_id, packets.READ, bytes((ID, 1))))
                time.sleep(15 * line.byte_s + 0.0012)
                heard += line.listen(0)
            give_up_s = time.monotonic() + _REPLY_S
            while (left_s := give_up_s - time.monotonic()) > 0:
                heard += line.listen(left_s)
        except (OSError, termios.error):
            raise self._gone() from None
        replies: dict[int, bytes] = {}
        packets.take_replies(heard, 1, replies, packets.Noise())
        return {servo_id for servo_id, reply in replies.items() if reply[1] == servo_id}

    def tell(self, servo_id: int, op: int, params: bytes = b"") -> None:
        """The acknowledgement is only waited for: it is optional, and proves less than reading back."""
        self._ask(servo_id, op, params, 0)
        time.sleep(WRITE_GAP_S)

    def send(self, *writes: bytes) -> None:
        """Packets that nobody answers, as far apart as the daemon keeps them."""
        bus = Bus(self.fd, ())
        for packet in writes:
            bus.write(packet)
        if bus.lost:
            raise self._gone()
        time.sleep(WRITE_GAP_S)

    def write(self, servo_id: int, values: Mapping[int, bytes], pause_s: float = 0.0) -> None:
        """Write by address, in order, and read back. Raises SetupError if a value does not stick."""
        for _ in range(_TRIES):
            for address, data in values.items():
                self.tell(servo_id, packets.WRITE, bytes([address]) + data)
                time.sleep(pause_s)
            found = self.table(servo_id).data
            values = {at: data for at, data in values.items() if found[at : at + len(data)] != data}
            if not values:
                return
        raise SetupError(
            f"Id {servo_id} on {self.path} did not take register {next(iter(values))}. "
            "Check its cable and try again; if it repeats, replace the servo."
        )

    def save(self, servo_id: int, values: Mapping[int, bytes]) -> None:
        """Into the EEPROM. Even values that read right are written: they may be in force but unsaved."""
        self.write(servo_id, {registers.LOCK: b"\0"})
        try:
            self.write(servo_id, values, _SAVE_S)
        finally:
            self.write(servo_id, {registers.LOCK: b"\1"})

    def release(self, servo_id: int) -> None:
        self.write(servo_id, {registers.TORQUE: b"\0"})

    def renumber(self, old_id: int, new_id: int, baud: int = BAUD) -> None:
        """Give a servo that now listens at `baud` this id, at 1 Mbaud."""
        self.set_baud(baud)
        try:
            self.write(old_id, {registers.TORQUE: b"\0", registers.LOCK: b"\0"})
            self.tell(old_id, packets.WRITE, bytes((ID, new_id)))
            time.sleep(_SAVE_S)
            self.tell(new_id, packets.WRITE, bytes((BAUD_CODE, 0)))
            time.sleep(_SAVE_S)
        finally:
            self.set_baud(BAUD)
        self.write(new_id, {registers.LOCK: b"\1"})
