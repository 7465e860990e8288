"""One STS3215 or STS3250 as the bus sees it: registers, EEPROM, power, and what a write sets off."""

import math
import random
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

from sim.servo import registers as reg
from sim.servo.drive import Drive
from sim.servo.gears import Shaft
from sim.servo.motor import MOTORS
from sim.servo.sensors import Sensors, supply_reading

BOOT_TIME_S = 1.8  # documented for the restart instruction
BROWN_OUT_VOLTS = 3.0  # guess: the logic's supply
WRITE_RACE_S = 0.001
_FEEDBACK = struct.Struct("<HHHBBBBBHH")


@dataclass(frozen=True)
class Variation:
    """How this robot differs from the nominal one, and how it answers the questions reports disagree on."""

    mass: float = 1.0
    friction: float = 1.0
    heating: float = 1.0
    variant: str = "12V"
    goal_turns_torque_on: bool = True
    torque_on_jumps: bool = False
    write_race: bool = True
    variants: Mapping[str, str] = field(default_factory=dict, hash=False)  # by motor, in place of `variant`
    # Register 85 of every servo. With None each has its batch's, unless XLeRobot's driver has raised it.
    acceleration_cap: int | None = None


class Servo:
    def __init__(
        self,
        name: str = "servo",
        saved: dict[int, int] | None = None,
        variation: Variation | None = None,
        ticks_at_zero: float = 2048.0,
        ticks_per_rad: float = reg.TICKS_PER_TURN / math.tau,
        angle_rad: float = 0.0,
        seed: int = 0,
    ) -> None:
        """`saved` overrides the factory EEPROM; with it, the shaft's zero angle reads `ticks_at_zero`."""
        self.name = name
        self.eeprom_writes = 0
        self.restarts = 0
        self.booting_s = 0.0
        self.mute = self.deaf = False
        self.forced_faults = 0
        self.passing_faults = 0  # of the latest read
        self.quirks: set[str] = set()
        self.staged: tuple[int, bytes] | None = None
        self._variation = variation or Variation()
        motor = MOTORS[self._variation.variants.get(name, self._variation.variant)]
        self._sensors = Sensors(f"{seed}/{name}/sensors")
        cap = self._variation.acceleration_cap
        self._factory = {
            reg.MODEL: motor.model,
            reg.MAX_VOLTAGE: motor.max_voltage_register,
            reg.ACCELERATION_CAP: cap or random.Random(f"{seed}/{name}/batch").choice(reg.BATCH_CAPS),
        }
        self._backup = reg.factory_table(self._factory)
        self._saved = reg.factory_table(self._factory | (saved or {}))
        self.table = bytearray(self._saved)
        gearing = round(abs(ticks_per_rad) * math.tau / reg.TICKS_PER_TURN, 2)  # between it and its joint
        motor = motor.geared(gearing)
        self.shaft = Shaft(motor, self._variation.friction, angle_rad)
        self.shaft.inertia_kg_m2 *= gearing**2
        self.drive = Drive(self.table, self.shaft, motor, ticks_per_rad, self._variation.heating)
        self._encoder_at_zero = ticks_at_zero + self._stored(reg.OFFSET)
        self._misreading: tuple[int, int | None, bool] | None = None
        self._undo: tuple[float, int] = (0.0, 0)
        self._undo_until_s = -math.inf
        self._power_up()

    @property
    def id(self) -> int:
        return self.table[reg.ID]

    @property
    def status(self) -> int:
        return self.drive.faults | self.forced_faults

    def hears(self, baud: int) -> bool:
        return not (self.deaf or self.booting_s) and reg.BAUD_RATES.get(self.table[reg.BAUD]) == baud

    def register(self, address: int) -> int:
        """A register's true, signed value, without touching the bus or using up a fault."""
        self._publish(0.0)
        return self._stored(address)

    def read(self, address: int, length: int, age_s: float = 0.0) -> bytearray:
        """`age_s` is how long ago the plant last moved the shaft; the position is carried forward by it."""
        self.passing_faults = 0
        if address + length > reg.POSITION:
            self._publish(age_s)
            if (table := self.table)[reg.TORQUE] == reg.TORQUE_ON:
                self.passing_faults = self._sensors.spoil(table, moving=any(table[reg.SPEED : reg.SPEED + 2]))
            if self._misreading and address <= reg.POSITION:
                by_ticks, value, once = self._misreading
                if value is None:
                    value = (self._stored(reg.POSITION) + by_ticks) % reg.TICKS_PER_TURN
                self._store(reg.POSITION, value)
                if once:
                    self._misreading = None
        return self.table[address : address + length]

    def write(self, address: int, data: bytes, at_s: float | None = None) -> None:
        """`at_s` is the bus time of the packet's last byte; a write without one races with no other."""
        table, drive, end = self.table, self.drive, address + len(data)
        if at_s is not None and at_s < self._undo_until_s:
            drive.goal, drive.goal_speed = self._undo
        self._undo_until_s = -math.inf
        was_on = table[reg.TORQUE] == reg.TORQUE_ON
        if not was_on:
            drive.goal = drive.target = drive.position
        if address >= reg.TORQUE and end <= reg.POSITION:
            table[address:end] = data
        else:
            self._write_settings(address, data)
        if table[reg.ACCELERATION] > table[reg.ACCELERATION_CAP] > 0:
            table[reg.ACCELERATION] = table[reg.ACCELERATION_CAP]

        if address <= reg.TORQUE < end:
            if table[reg.TORQUE] == reg.TORQUE_REZERO:
                table[reg.TORQUE] = reg.TORQUE_OFF
                self.rezero(reg.TICKS_PER_TURN // 2)
            elif table[reg.TORQUE] == reg.TORQUE_ON and not was_on and self._variation.torque_on_jumps:
                self._take_goal()
        goal = address < reg.GOAL + 2 and end > reg.GOAL
        speed = address < reg.GOAL_SPEED + 2 and end > reg.GOAL_SPEED
        if not (goal or speed):
            return
        if at_s is not None and self._variation.write_race:
            race_s = WRITE_RACE_S * (8 if "slow_writes" in self.quirks else 1)
            self._undo, self._undo_until_s = (drive.goal, drive.goal_speed), at_s + race_s
        if goal:
            self._take_goal()
        if speed:
            unit = 1 if table[reg.PHASE] & reg.PHASE_FINE_SPEED else reg.SPEED_STEP
            if "fast_wheels" in self.quirks and table[reg.MODE] == reg.WHEEL_MODE:
                unit *= 2
            drive.goal_speed = self._stored(reg.GOAL_SPEED) * unit
            drive.zero_is_unlimited = (
                bool(table[reg.PHASE] & reg.PHASE_ZERO_IS_UNLIMITED) or "ignores_zero_speed" in self.quirks
            )
        if goal or table[reg.MODE] == reg.WHEEL_MODE:
            drive.faults &= ~reg.FAULT_CURRENT
            if self._variation.goal_turns_torque_on:
                table[reg.TORQUE] = reg.TORQUE_ON

    def advance(self, dt_s: float) -> None:
        if self.booting_s and self.drive.volts >= BROWN_OUT_VOLTS:
            self.booting_s = max(self.booting_s - dt_s, 0.0)
            if not self.booting_s:
                self._power_up()
        self.drive.advance(dt_s, self.forced_faults)

    def restart(self, down_s: float = BOOT_TIME_S) -> None:
        self.restarts += 1
        self.booting_s = down_s
        self._power_up()

    def supply(self, volts: float) -> None:
        if volts < BROWN_OUT_VOLTS <= self.drive.volts:
            self.restart()
        self.drive.volts = volts
        self.drive.configure()

    def misread(self, by_ticks: int = 0, value: int | None = None, once: bool = True) -> None:
        """Report a shifted or a fixed position, while the loop inside goes on using the true one."""
        self._misreading = (by_ticks, value, once) if by_ticks or value is not None else None

    def reset_turns(self) -> None:
        """Instruction 0A, which also drops the torque."""
        if "ignores_turn_reset" not in self.quirks:
            self._forget_turns()
            self.drive.let_go()

    def _forget_turns(self) -> None:
        self.drive.zero_ticks -= round(self.drive.position) // reg.TICKS_PER_TURN * reg.TICKS_PER_TURN

    def rezero(self, reads_ticks: int) -> None:
        half = reg.TICKS_PER_TURN // 2
        offset = self._stored(reg.OFFSET) + round(self.drive.position) - reads_ticks
        self._write_settings(reg.OFFSET, reg.encode(reg.OFFSET, (offset + half) % reg.TICKS_PER_TURN - half))

    def back_up(self) -> None:
        self._backup = bytearray(self.table)

    def restore(self) -> None:
        """Return to the last backup, or the factory's settings, keeping the id."""
        for address in reg.EEPROM - {reg.ID}:
            self._saved[address] = self._backup[address]
        self.eeprom_writes += 1
        self._power_up()

    def factory_reset(self) -> None:
        self._saved = reg.factory_table(self._factory)
        self._power_up()

    def save(self, address: int, value: int) -> None:
        self._saved[address : address + reg.width(address)] = reg.encode(address, value)
        self._power_up()

    def mirror(self, about_ticks: float) -> None:
        self.drive.direction *= -1
        self.drive.ticks_per_rad *= -1
        self._encoder_at_zero = 2 * (about_ticks + self._stored(reg.OFFSET)) - self._encoder_at_zero
        self._power_up()

    def _power_up(self) -> None:
        self.table[:] = self._saved
        self._store(reg.TORQUE_LIMIT, self._stored(reg.BOOT_TORQUE_LIMIT))
        self.staged = None
        self._undo_until_s = -math.inf
        self._apply_offset()
        self.drive.reset()

    def _apply_offset(self) -> None:
        self.drive.zero_ticks = self._encoder_at_zero - self._stored(reg.OFFSET)
        self._forget_turns()

    def _write_settings(self, address: int, data: bytes) -> None:
        table = self.table
        mode, offset, unlocked = table[reg.MODE], self._stored(reg.OFFSET), not table[reg.LOCK]
        unlocked |= "ignores_lock" in self.quirks
        saved = False
        for at, byte in enumerate(data, address):
            if at == reg.ACCELERATION_CAP and "fixed_acceleration_cap" in self.quirks:
                continue
            if at in reg.WRITABLE:
                table[at] = byte
                if unlocked and at in reg.EEPROM:
                    self._saved[at], saved = byte, True
        self.eeprom_writes += saved
        if self._stored(reg.OFFSET) != offset:
            self._apply_offset()
        if table[reg.MODE] != mode:
            table[reg.ACCELERATION] = self.drive.goal_speed = 0
            self._store(reg.GOAL_SPEED, 0)
            self.drive.zero_is_unlimited = bool(table[reg.PHASE] & reg.PHASE_ZERO_IS_UNLIMITED)
            self._forget_turns()
            self.drive.let_go()
        self.drive.configure()

    def _take_goal(self) -> None:
        table = self.table
        goal = self._stored(reg.GOAL) * self._multiplier()
        if table[reg.MODE] == reg.STEP_MODE:
            self.drive.goal += goal
            return
        low = table[reg.MIN_POSITION] | table[reg.MIN_POSITION + 1] << 8
        high = table[reg.MAX_POSITION] | table[reg.MAX_POSITION + 1] << 8
        unlimited = low == high or "ignores_limits" in self.quirks
        self.drive.goal = goal if unlimited else min(max(goal, low), high)

    def _multiplier(self) -> int:
        return 1 if "ignores_multiplier" in self.quirks else self.table[reg.GOAL_MULTIPLIER] or 1

    def _as_read(self, ticks: float) -> int:
        """A position as its register holds it: within one turn, unless the phase asks for the turns too."""
        if self.table[reg.PHASE] & reg.PHASE_MULTI_TURN:
            return reg.sign_magnitude(int(round(ticks) / self._multiplier()), 15)
        return round(ticks) % reg.TICKS_PER_TURN

    def _publish(self, age_s: float) -> None:
        drive, phase, signed = self.drive, self.table[reg.PHASE], reg.sign_magnitude
        ticks_per_s = self.shaft.speed_rad_s * drive.ticks_per_rad
        steps = round(ticks_per_s / reg.SPEED_STEP)
        _FEEDBACK.pack_into(
            self.table,
            reg.POSITION,
            self._as_read(drive.position + ticks_per_s * age_s),
            signed(steps * reg.SPEED_STEP if phase & reg.PHASE_FINE_SPEED else steps, 15),
            signed(-round(drive.duty * 1000), 10),  # the sign bit is set toward a higher position
            supply_reading(drive.volts),
            int(drive.temperature_c) if drive.temperature_c < 255 else 255,
            self.staged is not None,
            drive.faults | self.forced_faults,
            steps != 0 or drive.target != drive.goal,
            self._as_read(drive.target),
            round(drive.amps / reg.AMPS_PER_COUNT),
        )

    def _stored(self, address: int) -> int:
        return reg.decode(address, self.table[address : address + reg.width(address)])

    def _store(self, address: int, value: int) -> None:
        self.table[address : address + reg.width(address)] = reg.encode(address, value)
