"""What the filter has decided to write on one tick, and which of it goes out."""

from collections.abc import Mapping

from firmware_limits import writes
from firmware_limits.gate import Command
from firmware_limits.memory import Known
from firmware_limits.profile import WHEEL_MODE
from firmware_limits.registers import GOAL, LOCK

# A second write can cancel the first, and torque-off must go alone. So a bus gets only its most urgent.
COMMANDS, STANDSTILL, OVER_FLOOR, RELEASES, SET_UP, TORQUE_ON, EFFORTS = range(7)


class Outbox:
    def __init__(self) -> None:
        self.rows: dict[str, dict[tuple[int, int], dict[int, bytes]]] = {}
        self.told: dict[str, tuple[int, int, int, int]] = {}
        self._last: dict[str, bytes] = {}

    def last(self, servo: Known, packet: bytes) -> None:
        """A packet that follows its bus's write. That is safe for a servo which has no command in it."""
        self._last[servo.bus] = packet
        self.note(servo)

    def add(self, servo: Known, urgency: int, address: int, data: bytes) -> None:
        self.rows.setdefault(servo.bus, {}).setdefault((urgency, address), {})[servo.id] = data

    def note(self, servo: Known) -> None:
        self.told[servo.name] = (servo.goal, servo.step, servo.goal_speed, servo.effort)

    def command(self, servo: Known, command: Command | None, unless_held: bool = False) -> None:
        """With `unless_held`, nothing is written if the servo's registers already hold the command."""
        seen = servo.seen
        assert command is not None
        assert seen is not None
        self.note(servo)
        servo.capped = True
        goal, speed, effort = command
        same = speed == seen.goal_speed and effort == seen.effort
        if not (
            unless_held
            and same
            and (goal == seen.goal or (servo.role == "wheel" and servo.mode == WHEEL_MODE))
        ):
            self.add(servo, COMMANDS, GOAL, writes.encode_command(goal, speed, effort))

    def has_commands(self, bus: str) -> bool:
        return (COMMANDS, GOAL) in self.rows.get(bus, ())

    def packets(self, memory: Mapping[str, Known]) -> dict[str, bytes]:
        packets = {}
        for bus, kinds in self.rows.items():
            _, address = kind = min(kinds)
            packets[bus] = writes.sync_write(address, kinds[kind])
            for servo in memory.values() if address == LOCK else ():
                servo.locked |= servo.bus == bus and servo.id in kinds[kind]
        for bus, packet in self._last.items():
            packets[bus] = packets.get(bus, b"") + packet
        return packets
