"""The filter's part for the wheels. The base's floors bound them together, so they turn and stop together."""

import math
from collections.abc import Mapping

from firmware_limits import lead, wishes, writes
from firmware_limits.floors import Floors
from firmware_limits.gate import Command
from firmware_limits.latch import Latch
from firmware_limits.lead import Lead
from firmware_limits.memory import Known
from firmware_limits.motor import Wheelbase
from firmware_limits.outbox import STANDSTILL, Outbox
from firmware_limits.profile import is_led, stops_at_zero
from firmware_limits.registers import TORQUE
from firmware_limits.wheel_gate import WheelGate

# A mute wheel may still hear a brake. Later it may have restarted in position mode, where speed 0 is
# unlimited. A restart by instruction takes 1.8 s (datasheet), and one from a dip may be quicker.
_BLIND_S = 0.4
_UNFIT_READS = 3  # one or two lost replies are no reason to brake
_RESET_S = 0.3  # a reset of the turns takes two or three ticks


def _must_reset(wheel: Known, speed: float) -> bool:
    return not (wheel.lead and wheel.seen) or wheel.lead.must_reset(wheel.seen, speed)


class Wheels:
    def __init__(self, floors: Floors, rate_hz: int, base: Wheelbase) -> None:
        self.gate = WheelGate(floors, rate_hz, base)
        self._rate_hz = rate_hz
        self._most_ticks = lead.most_ticks(base.radius_m)

    def observe(self, wheels: list[Known]) -> None:
        for wheel in wheels:
            if not (wheel.led and wheel.ours):
                wheel.lead = None
            elif not wheel.silent_for:
                assert wheel.seen is not None
                wheel.lead = wheel.lead or Lead()
                wheel.lead.take_reading(wheel.seen, wheel.goal_speed, self._rate_hz)

    def write(
        self, out: Outbox, wheels: list[Known], latch: Latch, wished: Mapping[str, wishes.Wish]
    ) -> None:
        asked = [wished.get(wheel.name) for wheel in wheels]
        drives = [wish for wish in asked if type(wish) is wishes.Drive]
        speeds = [wish.speed for wish in drives]
        unfit_for, astray = max([wheel.unfit_for for wheel in wheels]), False
        if wheels[0].led:
            if any(map(_must_reset, wheels, speeds)):
                speeds = [0] * len(speeds)
            if self._reset_turns(out, wheels, latch, not any(speeds)):
                drives = []
            astray = any(wheel.lead and wheel.lead.astray for wheel in wheels)
        if latch.state != "enabled" or astray or unfit_for > _UNFIT_READS or wishes.Brake in map(type, asked):
            for wheel, wish in zip(wheels, asked, strict=True):
                self._brake(out, wheel, latch, type(wish) is wishes.Brake)
        elif len(drives) == len(wheels) and not unfit_for and wheels[0].unmoved_for:
            force_n = min([wish.force_n for wish in drives])
            for wheel, command in zip(wheels, self.gate.drive(latch, wheels, speeds, force_n), strict=True):
                assert command is not None
                wheel.ours, wheel.unmoved_for, wheel.armed = True, 0, False
                out.command(wheel, self._for_mode(wheel, command), unless_held=True)

    def _brake(self, out: Outbox, wheel: Known, latch: Latch, asked: bool) -> None:
        """To a servo that is not set up as a wheel, speed 0 is no stop. To a limp one it gives torque."""
        seen = wheel.seen
        if seen is None or not stops_at_zero(wheel.settings) or wheel.silent_for > _BLIND_S * self._rate_hz:
            return
        if wheel.lead and wheel.lead.resetting_for:
            return
        if not seen.torque:
            needed: object = asked and wheel.ready and latch.state == "disabled"
        elif wheel.lead and wheel.lead.astray and not (wheel.goal_speed or wheel.silent_for):
            out.add(wheel, STANDSTILL, TORQUE, b"\x00")  # the one stop that assumes nothing of its firmware
            return
        else:
            needed = asked or wheel.goal_speed or seen.goal_speed or (wheel.silent_for and seen.speed)
            needed = needed or (wheel.lead and wheel.lead.is_dragged and seen.effort)
        if needed:
            wheel.ours, wheel.armed = wheel.ours or wheel.ready, True
            # Told again, a parked wheel gets no more effort: through its gears it would resist a hand.
            parked = seen.torque and not (wheel.goal_speed or seen.goal_speed)
            out.command(
                wheel, self._for_mode(wheel, self.gate.brake(wheel, wheel.effort if parked else math.inf))
            )

    def _for_mode(self, wheel: Known, command: Command) -> Command:
        """The gate's command is for wheel mode. A led wheel needs a goal with it."""
        seen, state = wheel.seen, wheel.lead
        assert seen is not None
        if not is_led(wheel.settings):
            return command
        if state and state.is_dragged:
            state.goal, wheel.effort = None, 0
        if state and state.goal is not None:
            command = lead.ahead(state.goal, seen, command.speed, command.effort, self._most_ticks)
            state.goal = command.goal
        else:  # nor is it known how far off its target is, so it gets no more effort to go there
            wheel.goal_speed, wheel.effort = 0, min(wheel.effort, seen.effort)
            command = Command(seen.goal if seen.torque else lead.goal_at(wheel.position), 0, wheel.effort)
        wheel.goal = command.goal
        return command

    def _reset_turns(self, out: Outbox, wheels: list[Known], latch: Latch, idle: bool) -> bool:
        """With the base at rest, have one wheel at a time forget its turns. Returns whether one is at it."""
        for wheel in wheels:
            if (state := wheel.lead) and state.resetting_for and self._go_on(out, wheel, state, latch):
                return True
        if latch.state == "stopped" or not idle:
            return False
        if any(wheel.goal_speed or wheel.speed or wheel.unfit_for for wheel in wheels):
            return False
        for wheel in wheels:
            state, seen = wheel.lead, wheel.seen
            assert seen is not None
            if state is None or state.astray or seen.goal_speed or not wheel.unmoved_for:
                continue
            if state.should_reset(seen) if latch.state == "enabled" else state.goal is None and wheel.armed:
                state.goal = None
                return self._go_on(out, wheel, state, latch)
        return False

    def _go_on(self, out: Outbox, wheel: Known, state: Lead, latch: Latch) -> bool:
        """One step for each reading. The reset drops the wheel's torque, which shows that it was heard."""
        seen = wheel.seen
        assert seen is not None
        state.astray |= state.resetting_for > _RESET_S * self._rate_hz and not wheel.silent_for
        if latch.state == "stopped" or state.astray or (seen.torque and state.goal is not None):
            state.resetting_for = 0
            return False
        if wheel.silent_for or not wheel.unmoved_for:
            return True
        state.resetting_for, wheel.unmoved_for = state.resetting_for + 1, 0
        if seen.torque:
            out.last(wheel, writes.reset_turns(wheel.id))
        elif state.goal is None or seen.goal != state.goal:
            if state.goal is None:
                state.count_from(wheel.position)
            out.command(wheel, self._for_mode(wheel, self.gate.brake(wheel, wheel.effort)))
        else:  # it took its goal, but no torque from that
            out.last(wheel, writes.sync_write(TORQUE, {wheel.id: b"\x01"}))
        return True
