"""A chain of servos on one wire: who hears a packet, who answers, when, and what the line does to it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sim.servo import packets
from sim.servo import registers as reg
from sim.servo.packets import BROADCAST, BYTE_S, Packet, Parser, frame
from sim.servo.sts3215 import Servo
from sim.servo.wire_log import BAD_PACKET, WireLog, Write

TURNAROUND_BYTES = 3  # a sync-read's slot is this much longer than the reply in it
REPLY_DELAY_UNIT_S = 2e-6
MAX_READ_BYTES = 253  # the most that a reply's length byte can describe
USB_LATENCY_S = 0.002  # owners measure round trips of 0.34 ms on one bench, and 2 to 4 ms on others

Reply = tuple[float, bytes]  # when its last byte arrives, and the bytes


@dataclass
class Line:
    """Faults of the wire and the adapter."""

    echo: bool = False
    corrupt_next: int = 0
    corrupt_share: float = 0.0
    stray: bytes = b""
    cut_next_write: bool = False
    cut_keeps_bytes: int | None = None
    collisions: bool = False


class Bus:
    def __init__(
        self,
        name: str,
        servos: Sequence[Servo],
        seed: int = 0,
        log: WireLog | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        """`servos` are in cable order. `clock` stamps the log; without one, the wire's own time does."""
        self.name = name
        self.servos = list(servos)
        self.connected = list(servos)
        self.line = Line()
        self.baud = reg.BAUD_RATES[0]  # the host's. It decides who hears; bytes take as long at any rate
        self.latency_s = USB_LATENCY_S
        self.log = log or WireLog()
        self.clock = clock
        self.random = random.Random(f"{seed}/{name}")
        self.free_at_s = 0.0
        self.last_exchange_s = 0.0
        self.gaps_known = True  # false while a late server cannot tell how far apart packets were sent
        self._sent_until_s = 0.0
        self._parser = Parser()

    def exchange(self, data: bytes) -> bytes:
        """Lockstep: send as soon as the wire is free, and get all that comes back."""
        start_s = self.free_at_s
        replies = self.transmit(bytes(data), start_s)
        self.last_exchange_s = self.free_at_s - start_s
        return b"".join([reply for _, reply in replies])

    def idle(self, dt_s: float) -> None:
        """Lockstep: leave the wire silent."""
        self.free_at_s += dt_s

    def transmit(self, data: bytes, now_s: float, age_s: float = 0.0) -> list[Reply]:
        """Send bytes at `now_s`, or once the wire is free. The plant last moved `age_s` ago."""
        line = self.line
        if line.cut_next_write:
            data = self._cut(data)
        if line.collisions and self._sent_until_s <= now_s < self.free_at_s:
            lost = int((self.free_at_s - now_s) / BYTE_S) + 1
            data = data[lost:]
        start_s = max(now_s, self.free_at_s)
        self.free_at_s = self._sent_until_s = start_s + len(data) * BYTE_S
        replies = [(self.free_at_s, data)] if line.echo else []
        waited_s = 0.0
        for packet in self._parser.feed(data, start_s):
            end_s = packet.end_s + waited_s
            answers = self._obey(packet, end_s, age_s)
            if answers:
                waited_s += answers[-1][0] - end_s
                noisy = line.stray or line.corrupt_next or line.corrupt_share
                replies += [(at_s, self._spoil(reply)) for at_s, reply in answers] if noisy else answers
        self.free_at_s += waited_s
        return replies

    def _cut(self, data: bytes) -> bytes:
        for packet in Parser().feed(data, 0.0):
            if packet.op in (packets.WRITE, packets.SYNC_WRITE):
                size, keep = len(packet.params) + 6, self.line.cut_keeps_bytes
                self.line.cut_next_write = False
                start = round(packet.end_s / BYTE_S) - size
                return data[: start + (size // 2 if keep is None else min(keep, size - 1))]
        return data

    def _spoil(self, reply: bytes) -> bytes:
        line = self.line
        if line.corrupt_next or self.random.random() < line.corrupt_share:
            line.corrupt_next = max(line.corrupt_next - 1, 0)
            spoiled = bytearray(reply)
            spoiled[self.random.randrange(len(reply))] ^= 1 << self.random.randrange(8)
            reply = bytes(spoiled)
        reply, line.stray = line.stray + reply, b""
        return reply

    def _obey(self, packet: Packet, end_s: float, age_s: float) -> list[Reply]:
        _, to, op, params, intact = packet
        hearers: dict[int, list[Servo]] = {}
        for servo in self.connected:
            if servo.hears(self.baud):
                hearers.setdefault(servo.table[reg.ID], []).append(servo)
        ids: tuple[int, ...] = (to,)
        writes: list[Write] = []
        replies: list[Reply] = []
        if not intact:
            op = BAD_PACKET
        elif op == packets.SYNC_READ:
            if to == BROADCAST and len(params) > 2 and params[1] <= MAX_READ_BYTES:
                ids = tuple(params[2:])
                slot_s = (params[1] + 6 + TURNAROUND_BYTES) * BYTE_S
                for slot, servo_id in enumerate(ids):
                    if servo_id not in hearers and any("waits_for_turn" in s.quirks for s in self.servos):
                        break
                    replies += self._answer(
                        hearers.get(servo_id, ()), end_s + slot * slot_s, params[0], params[1], age_s
                    )
                if replies:
                    replies.sort()
        elif op == packets.SYNC_WRITE:
            if to == BROADCAST and len(params) > 2 and (len(params) - 2) % (params[1] + 1) == 0:
                stride = params[1] + 1
                ids = tuple(params[2::stride])
                for at in range(2, len(params), stride):
                    data = params[at + 1 : at + stride]
                    writes += self._write(params[at], hearers.get(params[at], ()), params[0], data, end_s)
        else:
            servos = (
                [s for group in hearers.values() for s in group] if to == BROADCAST else hearers.get(to, [])
            )
            replies = self._obey_plain(packet, servos, end_s, age_s, writes)
        self.log.add(self.clock() if self.clock else end_s, self.name, op, ids, tuple(writes))
        return replies

    def _obey_plain(
        self, packet: Packet, servos: list[Servo], end_s: float, age_s: float, writes: list[Write]
    ) -> list[Reply]:
        _, to, op, params, _ = packet
        if op == packets.PING:
            return self._answer(servos, end_s)
        if op == packets.READ:
            readable = to != BROADCAST and len(params) == 2 and params[1] <= MAX_READ_BYTES
            return self._answer(servos, end_s, params[0], params[1], age_s) if readable else []
        if op == packets.WRITE and len(params) > 1:
            writes += self._write(to, servos, params[0], params[1:], end_s)
        elif op == packets.RUN_STAGED:
            for servo in servos:
                if servo.staged:
                    (address, data), servo.staged = servo.staged, None
                    writes += self._write(servo.id, [servo], address, data, end_s)
        else:
            servos = [servo for servo in servos if _maintain(servo, op, params)]
        return self._answer([s for s in servos if to != BROADCAST and s.table[reg.ACKNOWLEDGE]], end_s)

    def _write(self, to: int, servos: Sequence[Servo], address: int, data: bytes, at_s: float) -> list[Write]:
        """Deliver one write, and describe it for the log even if nobody heard it."""
        records: list[Write] = []
        for servo in servos or [servo for servo in self.servos if servo.id == to]:
            table = servo.table
            was_on = table[reg.TORQUE] == reg.TORQUE_ON
            if servos:
                servo.write(address, data, at_s if self.gaps_known else None)
            on, limit = (
                table[reg.TORQUE] == reg.TORQUE_ON,
                table[reg.TORQUE_LIMIT] | table[reg.TORQUE_LIMIT + 1] << 8,
            )
            records.append(
                (table[reg.ID], servo.name, bool(servos), address, data.hex(), was_on, on, table[reg.MODE],
                 limit, servo.restarts)
            )  # fmt: skip
        return records or [(to, None, False, address, data.hex(), False, False, 0, 0, 0)]

    def _answer(
        self, servos: Sequence[Servo], from_s: float, address: int = 0, length: int = 0, age_s: float = 0.0
    ) -> list[Reply]:
        heard, delay_s = b"", 0.0
        for servo in servos:
            if not servo.mute:
                data = servo.read(address, length, age_s)
                reply = frame(servo.table[reg.ID], servo.status | servo.passing_faults, data)
                # Servos that answer together fight over the line, and a low bit wins.
                heard = bytes(a & b for a, b in zip(heard, reply, strict=True)) if heard else reply
                delay_s = servo.table[reg.REPLY_DELAY] * REPLY_DELAY_UNIT_S
        return [(from_s + delay_s + (TURNAROUND_BYTES + len(heard)) * BYTE_S, heard)] if heard else []


def _maintain(servo: Servo, op: int, params: bytes) -> bool:
    """Run one of the rarer instructions; true if the servo acknowledges it."""
    match op:
        case packets.STAGE if len(params) > 1:
            servo.staged = (params[0], params[1:])
        case packets.RESTORE:
            servo.restore()
        case packets.BACK_UP:
            servo.back_up()
        case packets.RESET_TURNS:
            servo.reset_turns()
        case packets.REZERO:
            servo.rezero(int.from_bytes(params[:2], "little") if params else reg.TICKS_PER_TURN // 2)
        case packets.RESTART:
            servo.restart()
            return False
        case _:
            return False
    return True
