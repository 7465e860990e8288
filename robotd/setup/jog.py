"""Moving one servo at a time, slowly and weakly. Every goal, speed and effort comes from the gate."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import msgspec

from firmware_limits import registers, writes
from firmware_limits.floors import AT_REST_S, MAX_LEAD_TICKS, Floors
from firmware_limits.gate import Axis, Command, Gate
from firmware_limits.latch import Latch
from firmware_limits.motor import SEVEN_VOLT, TWELVE_VOLT, variant_of
from firmware_limits.profile import ACCELERATION_CAP, acceleration_register, brakes_as_planned, profile
from firmware_limits.registers import Feedback
from firmware_limits.wheel_gate import WheelGate
from robotd.body.description import Motor
from robotd.body.servo_advice import weak_brake
from robotd.bus import packets
from robotd.common.errors import SetupError, not_at_rest
from robotd.config.model import Config
from robotd.envelope.robot import Robot
from robotd.guardian import halt
from robotd.guardian.gpio import Button
from robotd.setup.chain import Chain, Table, apart
from robotd.setup.diagnosis import label, require_sound, servo_findings, stale_calibration, vitals
from robotd.setup.eeprom import examine_all
from robotd.setup.owner import uninterrupted

RATE_HZ = 50
# Enough for a shoulder to lift a folded arm, and easily held back by a hand. Guess.
JOINT_EFFORT, PROBE_EFFORT, WHEEL_FORCE_N = 350, 200, 15.0
GENTLE = {"max_joint_speed_dps": 30.0, "max_base_speed_mps": 0.06, "max_base_force_n": WHEEL_FORCE_N}
PRESSED = "The stop button was pressed, or its wire is cut. Release it, and run this again."
_SEVEN_VOLT_SHARE = SEVEN_VOLT.duty_for_torque(1, 7.4) / TWELVE_VOLT.duty_for_torque(1, 12.0)
_SHORT_TICKS = 30  # more than friction alone leaves a joint short by
_RAMP_TRIES = 3  # a write can be lost
_STILL_S = 0.15
_GIVE_UP_S = 1.0  # for a joint to settle, or a wheel to stop


def gentle(floors: Floors, limits: Mapping[str, float] = GENTLE) -> Floors:
    tighter = {name: min(value, getattr(floors, name)) for name, value in limits.items()}
    return dataclasses.replace(floors, **tighter)


def _encoded(motor: Motor, command: Command | None) -> bytes:
    if command is None:
        raise SetupError(f"{label(motor)} has lost its torque. Run `robotd doctor`.")
    return writes.encode_command(*command)


class Jog:
    """On the way out, whatever the reason, the wheels are stopped and the joints hold."""

    def __init__(
        self, config: Config, chains: Mapping[str, Chain], limits: Mapping[str, float] = GENTLE
    ) -> None:
        self.config, self.chains = config, chains
        self.robot = Robot(
            msgspec.structs.replace(config, floors=gentle(config.floors, limits), rate_hz=RATE_HZ)
        )
        self.gate = Gate(self.robot.floors, RATE_HZ)
        self.latch = Latch(0, "enabled")
        self.axes: dict[Motor, Axis] = {}
        self.wheels = [self.robot.motors[name] for name in self.robot.wheels]
        self._button: Button | None = None

    @property
    def wheel_gate(self) -> WheelGate:
        assert self.robot.wheelbase is not None
        return WheelGate(self.robot.floors, RATE_HZ, self.robot.wheelbase)

    def __enter__(self) -> Self:
        """Raises SetupError, having written nothing, unless these are the calibrated servos, and sound."""
        with contextlib.ExitStack() as stack:
            if (line := self.config.gpio.stop_button) is not None:
                self._button = Button(self.config.gpio.chip, line)
                stack.callback(self._button.release)
            self._heed_button()
            self._take_stock()
            self._lines = stack.pop_all()
        return self

    def _heed_button(self) -> None:
        try:
            if self._button and self._button.pressed():
                raise SetupError(PRESSED)
        except OSError as error:
            raise SetupError(f"The stop button's line is lost ({error.strerror}). Mend it.") from None

    def _take_stock(self) -> None:
        config = self.config
        tables = examine_all(config.description, self.chains)
        findings = stale_calibration(
            {motor: table.offset for motor, table in tables.items()}, config.calibration
        )
        findings += servo_findings(
            {m: vitals(table, config.floors, config.variants.get(m.name)) for m, table in tables.items()},
            config.floors,
        )
        require_sound(findings)
        for motor, table in tables.items():
            travel, allowed = self.robot.ranges(motor.name)
            self.axes[motor] = Axis(
                travel=travel,
                allowed=allowed,
                variant=variant_of(table.settings, config.variants.get(motor.name)),
                power_up_effort=registers.word_at(table.data, registers.POWER_UP_EFFORT),
                goal=table.feedback.goal,
                effort=table.feedback.effort,
            )

    def __exit__(self, *_: object) -> None:
        with uninterrupted(), self._lines:
            for wheel in self.wheels:
                with contextlib.suppress(SetupError):
                    self.chains[wheel.bus].release(wheel.id)
            servos = [halt.Servo(motor.name, motor.bus, motor.id, motor.role) for motor in self.axes]
            ports = {bus: chain.fd for bus, chain in self.chains.items()}
            if unconfirmed := halt.halt(halt.open_buses(ports, servos), servos):
                raise SetupError(f"{not_at_rest(unconfirmed)} Then run `robotd doctor`.")

    def look(self, motor: Motor) -> Feedback:
        """Every move starts with this, and repeats it as it goes."""
        self._heed_button()
        table = self.chains[motor.bus].watch(motor.id)
        seen, axis, floors = table.feedback, self.axes[motor], self.config.floors
        stated = self.config.variants.get(motor.name)
        for finding in servo_findings({motor: vitals(table, floors, stated)}, floors):
            if finding.level == "fail":
                raise SetupError(f"{finding.cause} {finding.fix}")
        if axis.live and not seen.acceleration:
            raise SetupError(
                f"{label(motor)} restarted, most likely from a dip in its supply. Check the power."
            )
        axis.position, axis.speed = table.position, seen.speed
        axis.voltage_v, axis.temperature_c = table.steady.voltage_v, table.steady.temperature_c
        axis.live = seen.torque == 1 and bool(seen.acceleration)
        return seen

    def packet(self, motor: Motor, command: Command | None) -> bytes:
        return writes.sync_write(registers.GOAL, {motor.id: _encoded(motor, command)})

    def send(self, motor: Motor, command: Command | None) -> None:
        self.chains[motor.bus].send(self.packet(motor, command))

    def prepare(self, motor: Motor, led: bool = False) -> Table:
        """The daemon's own register profile, until power-off."""
        chain, axis, wheel = self.chains[motor.bus], self.axes[motor], motor.role == "wheel"
        table = chain.table(motor.id)
        values = {registers.LOCK: b"\1"}
        travel, gain = None if wheel else axis.travel, axis.variant.position_gain(self.config.position_gain)
        for setting in profile(self.config.floors, travel, table.data[registers.PHASE], gain, led):
            if setting.found_in(table.data) != setting.value:
                values[setting.address] = setting.value.to_bytes(setting.size, "little")
        chain.write(motor.id, values)
        ramp = {ACCELERATION_CAP.address: ACCELERATION_CAP.value}
        ramp[registers.ACCELERATION] = acceleration_register(self.config.floors, wheel)
        # A cap that cannot be raised only makes a joint gentler, so these need not read back exactly.
        for _ in range(_RAMP_TRIES):
            for address, value in ramp.items():
                chain.tell(motor.id, packets.WRITE, bytes((address, value)))
            if not wheel or brakes_as_planned(self.config.floors, seen := chain.table(motor.id).feedback):
                return table
        raise SetupError(weak_brake(label(motor), seen.acceleration))

    def release(self, motor: Motor) -> None:
        self.chains[motor.bus].release(motor.id)
        self.axes[motor].live = False

    def energise(self, motor: Motor) -> bool:
        """Give torque where it stands. Returns whether the goal alone did so."""
        chain, axis = self.chains[motor.bus], self.axes[motor]
        self.prepare(motor)
        if (seen := self.look(motor)).torque and motor.role != "wheel":
            axis.goal, axis.effort, axis.step = seen.goal, seen.effort, 0
            if abs(seen.goal - axis.position) > MAX_LEAD_TICKS:  # a dead value, which no move may start from
                axis.goal = axis.position
                self.gate.ease(axis, max(JOINT_EFFORT, seen.load + PROBE_EFFORT))
                self.send(motor, self.gate.hold(axis, 0))
            return True
        chain.tell(motor.id, packets.RESET_TURNS)
        first = self.wheel_gate.brake(axis) if motor.role == "wheel" else self.gate.energise(axis)
        if first is None:
            raise SetupError(
                f"{label(motor)} is outside its calibrated range. Move it back, or calibrate again."
            )
        self.send(motor, first)
        if not (by_goal := bool(self.look(motor).torque)):
            if self.look(motor).goal != first.goal:
                raise SetupError(f"{label(motor)} did not take its goal. Run `robotd doctor`.")
            chain.write(motor.id, {registers.TORQUE: b"\1"})
            self.look(motor)
        axis.step = 0
        return by_goal

    def command(self, motor: Motor, wanted: int, effort: float) -> Command | None:
        through = self.gate.gripper if motor.role == "gripper" else self.gate.joint
        axis = self.axes[motor]
        if motor.role != "gripper":  # for the torque that this effort gives a 12 V STS3215
            effort *= _SEVEN_VOLT_SHARE if axis.variant is SEVEN_VOLT else axis.variant.duty_share
        return through(self.latch, axis, wanted, effort)

    def leap(self, motor: Motor, wanted: int, effort: float) -> Command | None:
        """Several ticks' goals in one, which the gate still keeps within its range and lead."""
        for _ in range(RATE_HZ):
            command = self.command(motor, wanted, effort)
        self.axes[motor].step = 0
        return command

    def inward(self, motor: Motor, ticks: int) -> int:
        """A place this far toward the middle of its range."""
        self.look(motor)
        axis = self.axes[motor]
        return axis.position + (ticks if axis.position < sum(axis.allowed) / 2 else -ticks)

    def move(self, motor: Motor, wanted: int, effort: float) -> int:
        """Returns how many ticks it went. One that is blocked stops pushing, unless it is a gripper."""
        axis = self.axes[motor]
        self.look(motor)
        start = axis.position
        self._approach(motor, wanted, effort)
        if motor.role != "gripper":
            if (
                abs(wanted - axis.position) > _SHORT_TICKS
            ):  # it pushes by its error, so its load holds it back
                self._approach(motor, 2 * wanted - axis.position, effort)
            if abs(axis.position - axis.goal) > 2 * _SHORT_TICKS:
                self.send(motor, self.gate.hold(axis, 0))
        return axis.position - start

    def _approach(self, motor: Motor, wanted: int, effort: float) -> None:
        axis = self.axes[motor]
        while (goal := axis.goal) != (
            command := self.command(motor, wanted, effort) or Command(goal, 0, 0)
        ).goal:
            self.send(motor, command)
            time.sleep(1 / RATE_HZ)
            self.look(motor)
        self.send(motor, self.command(motor, wanted, effort))
        self.settle(motor)

    def settle(self, motor: Motor) -> Feedback:
        give_up_s = time.monotonic() + _GIVE_UP_S
        seen = self.look(motor)
        while True:
            time.sleep(_STILL_S)
            before, seen = seen, self.look(motor)
            if abs(apart(seen.position, before.position)) <= 2 or time.monotonic() > give_up_s:
                return seen

    def spin(
        self, wheel: Motor, speed: float, for_s: float, meanwhile: Callable[[], object] | None = None
    ) -> int:
        """Turn one wheel, do `meanwhile` with it still turning, and stop it. Returns the ticks it went."""
        axis, travel = self.axes[wheel], 0
        speeds = [speed * (each == wheel) for each in self.wheels]
        # The other wheels are sent nothing, so they stand in as ready and still.
        axes = [axis if each == wheel else Axis(live=True) for each in self.wheels]
        self.look(wheel)
        end_s = time.monotonic() + for_s
        try:
            while time.monotonic() < end_s:
                before = axis.position
                self.send(wheel, self._drive(axes, speeds)[self.wheels.index(wheel)])
                time.sleep(1 / RATE_HZ)
                self.look(wheel)
                travel += apart(axis.position, before)
            if meanwhile:
                meanwhile()
        finally:
            with uninterrupted():
                self.send(wheel, self.wheel_gate.brake(axis))
        self._require_rest(wheel)
        return travel

    def roll(self, speeds: Sequence[float], for_s: float) -> list[int]:
        """Turn all the wheels as far as these speeds go in this time. Returns the ticks that each went."""
        axes, travel = [self.axes[wheel] for wheel in self.wheels], [0] * len(speeds)
        fastest = max(map(abs, speeds))

        def look() -> None:
            for index, (wheel, axis) in enumerate(zip(self.wheels, axes, strict=True)):
                before = axis.position
                travel[index] += apart(self.look(wheel).position, before)

        for wheel in self.wheels:
            self.look(wheel)
        then, then_s = list(travel), time.monotonic()
        try:
            while max(map(abs, travel)) < fastest * for_s:
                self._send_wheels(self._drive(axes, speeds))
                time.sleep(1 / RATE_HZ)
                look()
                if time.monotonic() > then_s + _GIVE_UP_S:
                    for wheel, axis, now, before in zip(self.wheels, axes, travel, then, strict=True):
                        if abs(now - before) < abs(axis.goal_speed) * _GIVE_UP_S / 4:
                            raise SetupError(f"{label(wheel)} was held back. Clear the way, and try again.")
                    then, then_s = list(travel), time.monotonic()
        finally:
            with uninterrupted():
                self._send_wheels([self.wheel_gate.brake(axis) for axis in axes])
                time.sleep(AT_REST_S)  # a wheel that was released sooner would coast
        braked_at = [axis.position for axis in axes]
        for wheel in self.wheels:
            self._require_rest(wheel)
        return [went + apart(a.position, at) for went, a, at in zip(travel, axes, braked_at, strict=True)]

    def _drive(self, axes: Sequence[Axis], speeds: Sequence[float]) -> list[Command | None]:
        return self.wheel_gate.drive(self.latch, axes, speeds, self.robot.floors.max_base_force_n)

    def _send_wheels(self, commands: Sequence[Command | None]) -> None:
        """In one packet, so that they start and stop together."""
        data = {w.id: _encoded(w, command) for w, command in zip(self.wheels, commands, strict=True)}
        self.chains[self.wheels[0].bus].send(writes.sync_write(registers.GOAL, data))

    def _require_rest(self, wheel: Motor) -> None:
        if abs(self.settle(wheel).speed) > 50:
            raise SetupError(
                f"{label(wheel)} kept turning after a speed of zero, and was released. Do not drive."
            )
