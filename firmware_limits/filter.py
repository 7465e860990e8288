"""The one filter on the wire: control's wishes go in, and at most one write for each bus comes out.

It believes nothing that control says about a servo. Whatever is wished, and if nothing is, it keeps
each effort under its floor and brakes wheels that may not turn.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from firmware_limits import wishes, writes
from firmware_limits.floors import ARMING_SLACK_TICKS, MAX_LEAD_TICKS, Floors
from firmware_limits.gate import Command, Gate
from firmware_limits.latch import Latch
from firmware_limits.memory import Known
from firmware_limits.motor import Wheelbase
from firmware_limits.noise import Steady
from firmware_limits.outbox import EFFORTS, OVER_FLOOR, RELEASES, SET_UP, STANDSTILL, TORQUE_ON, Outbox
from firmware_limits.profile import (
    ACCELERATION_CAP,
    POSITION_GAIN,
    WHEEL_MODE,
    acceleration_register,
    stops_at_zero,
)
from firmware_limits.registers import ACCELERATION, EFFORT, GOAL_SPEED, LOCK, TORQUE, Feedback
from firmware_limits.steps import COASTING_TICKS
from firmware_limits.wheels import Wheels

Memory = dict[str, Known]  # empty at first; only a `Filter` looks inside


class Part(NamedTuple):
    """A servo as the config has it. `allowed` lies inside the calibrated `travel`."""

    name: str
    bus: str
    id: int
    role: str
    travel: tuple[int, int] = (0, 4095)
    allowed: tuple[int, int] = (0, 4095)
    gain: int = POSITION_GAIN
    stated_variant: str | None = None
    led: bool = False  # a wheel that is driven by `lead`


class Writes(NamedTuple):
    packets: dict[str, bytes]  # by bus
    told: dict[str, tuple[int, int, int, int]]  # by servo: its goal, that goal's step, its speed and effort
    resetting: tuple[str, ...]  # wheels that are forgetting their turns, for which they go limp a moment
    astray: tuple[str, ...]  # wheels that have not followed their lead


class Filter:
    """Call `observe` and then `write` on each tick, and `write` alone for a stop between two."""

    def __init__(
        self,
        floors: Floors,
        rate_hz: int,
        parts: Sequence[Part],
        wheels: Sequence[str],
        base: Wheelbase | None,
    ) -> None:
        self._floors, self._parts, self._wheels = floors, tuple(parts), tuple(wheels)
        self._gate, self._brisk_gate = Gate(floors, rate_hz), Gate(floors, rate_hz, brisk=True)
        self._base = Wheels(floors, rate_hz, base) if base and wheels else None

    def observe(
        self,
        memory: Memory,
        feedback: Mapping[str, Mapping[int, Feedback]],
        settings: Mapping[str, Mapping[int, bytes]],
    ) -> dict[str, Steady]:
        """Take one read of the buses, as it came: by bus, then by id. Returns what to believe, by servo."""
        if not memory:
            memory |= {part.name: Known(**part._asdict()) for part in self._parts}
        floors = self._floors
        for servo in memory.values():
            if settings and (found := settings.get(servo.bus, {}).get(servo.id)):
                servo.take_settings(floors, found)
            servo.take_reading(floors, feedback[servo.bus].get(servo.id))
        if self._base:
            self._base.observe([memory[name] for name in self._wheels])
        return {name: servo.noise.steady for name, servo in memory.items()}

    def write(self, memory: Memory, latch: Latch, wished: Mapping[str, wishes.Wish]) -> Writes:
        """What is left out of this tick's packets must be wished again."""
        out = Outbox()
        wheels = [memory[name] for name in self._wheels] if memory else []
        if self._base and wheels:
            self._base.write(out, wheels, latch, wished)
        for name, wish in wished.items():
            if (servo := memory.get(name)) and not servo.silent_for and name not in out.told:
                if type(wish) is wishes.Move:
                    self._move(out, servo, latch, wish)
                else:
                    self._attend(out, servo, latch, wish)
        for name, servo in memory.items():
            if name not in out.told and not servo.silent_for:
                self._keep_to_floors(out, servo)
        resetting = tuple([wheel.name for wheel in wheels if wheel.lead and wheel.lead.resetting_for])
        astray = tuple([wheel.name for wheel in wheels if wheel.lead and wheel.lead.astray])
        return Writes(out.packets(memory), out.told, resetting, astray)

    def _move(self, out: Outbox, servo: Known, latch: Latch, wish: wishes.Move) -> None:
        """One step for each reading, from a goal that is inside the joint's travel."""
        if latch.state != "enabled" or servo.unfit_for or not servo.unmoved_for or servo.role == "wheel":
            return
        if not servo.ours and not self._adopt(servo):
            return
        if servo.unmoved_for > COASTING_TICKS + 1:
            servo.step = 0
        servo.unmoved_for, servo.first_held_at, servo.armed = 0, None, False
        gate = self._brisk_gate if wish.brisk else self._gate
        servo.brisk, through = wish.brisk, gate.gripper if servo.role == "gripper" else gate.joint
        out.command(servo, through(latch, servo, wish.goal, wish.effort), unless_held=True)

    @staticmethod
    def _adopt(servo: Known) -> bool:
        """A joint that is found holding keeps its goal, and so its load, unless that goal is a dead value."""
        low, high = servo.travel
        if not low - ARMING_SLACK_TICKS <= servo.position <= high + ARMING_SLACK_TICKS:
            return False
        near = servo.role == "gripper" or abs(servo.goal - servo.position) <= MAX_LEAD_TICKS
        if not (near and low <= servo.goal <= high):
            servo.goal = min(max(servo.position, low), high)
        servo.ours = True
        return True

    def _attend(self, out: Outbox, servo: Known, latch: Latch, wish: wishes.Wish) -> None:
        """The wishes that take a servo nowhere."""
        seen, joint = servo.seen, servo.role != "wheel"
        assert seen is not None
        may_arm = servo.ready and latch.state != "stopped"
        match wish:
            case wishes.Ease(effort):
                self._gate.ease(servo, effort)
            case wishes.Hold(lead, effort) if joint and servo.live:
                self._hold(out, servo, lead, effort)
            case wishes.Energise() if joint and may_arm:
                if command := self._gate.energise(servo):
                    servo.ours = servo.armed = True
                    servo.step = 0
                    out.command(servo, command)
            case wishes.TorqueOn() if may_arm and servo.armed and servo.ours and not seen.torque:
                heard = (seen.goal_speed, seen.effort) == (servo.goal_speed, servo.effort)
                near = seen.goal == servo.goal and abs(seen.goal - servo.position) <= MAX_LEAD_TICKS
                if heard and (near or not joint):
                    out.add(servo, TORQUE_ON, TORQUE, b"\x01")
            case wishes.Release():
                # A wheel that has restarted cannot be braked, so this is its stop.
                runaway = not joint and seen.torque and not stops_at_zero(servo.settings)
                out.add(servo, STANDSTILL if runaway else RELEASES, TORQUE, b"\x00")
            case wishes.SetUp(address) if servo.settings:
                self._set_up(out, servo, latch, address)

    def _hold(self, out: Outbox, servo: Known, lead: int, effort: float) -> None:
        """Holds follow a joint that is pushed. Wished again and again, they lead it no further than one."""
        self._gate.ease(servo, min(self._effort_floor(servo), effort))  # in this order, NaN gives the floor
        first = servo.position if servo.first_held_at is None else servo.first_held_at
        back = first - servo.position
        lead = max(min(0, back - MAX_LEAD_TICKS), min(max(0, back + MAX_LEAD_TICKS), lead))
        if command := self._gate.hold(servo, lead):
            servo.ours, servo.first_held_at, servo.armed = True, first, False
            out.command(servo, command)

    def _set_up(self, out: Outbox, servo: Known, latch: Latch, address: int) -> None:
        """Only the profile's own values are written, and the servo must then be read back."""
        values = {LOCK: b"\x01"}
        values[ACCELERATION] = bytes([acceleration_register(self._floors, servo.role == "wheel")])
        if servo.locked:
            values |= {
                one.address: one.value.to_bytes(one.size, "little")
                for one in (*servo.profile(self._floors), ACCELERATION_CAP)
            }
        if address not in values:
            return
        if address in (ACCELERATION, ACCELERATION_CAP.address) and servo.ours:  # these brake it, in any state
            out.add(servo, SET_UP, address, values[address])
        elif latch.state == "disabled":
            servo.ours = servo.profiled = servo.ready = servo.live = servo.armed = False
            out.add(servo, SET_UP, address, values[address])

    def _effort_floor(self, servo: Known) -> float:
        if self._base and servo.role == "wheel":
            return self._base.gate.effort_limit(servo)
        gate = self._brisk_gate if servo.brisk and not servo.unmoved_for else self._gate
        return gate.grip_effort_limit(servo) if servo.role == "gripper" else gate.joint_effort_limit(servo)

    def _keep_to_floors(self, out: Outbox, servo: Known) -> None:
        """A servo that has no command on this tick may have warmed, or been blocked, since its last."""
        seen = servo.seen
        if seen is None or not seen.torque:
            return
        if servo.role != "wheel" and servo.mode == WHEEL_MODE and seen.goal_speed:
            # Another program made a wheel of this joint, and its speed limit has become a speed.
            out.add(servo, STANDSTILL, GOAL_SPEED, writes.word(0))
        over = False
        if servo.capped or (servo.role == "gripper" and servo.settings and servo.noise.steady.known):
            floor = self._effort_floor(servo)
            if over := seen.effort > floor:
                self._gate.ease(servo, floor)
        if over and servo.capped and seen.torque == 1 and out.has_commands(servo.bus):
            out.command(servo, Command(servo.goal, servo.goal_speed, servo.effort))
        elif servo.effort != seen.effort:
            out.note(servo)
            out.add(servo, OVER_FLOOR if over else EFFORTS, EFFORT, writes.word(servo.effort))
