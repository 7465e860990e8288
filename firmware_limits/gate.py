"""Every goal, speed and effort that the filter writes to a joint is worked out here.

It is told what is wanted, and gives what the floors allow, or None for "send nothing".
Slowing down is never refused. All values are in the servo's own units.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from firmware_limits.floors import (
    ARMING_SLACK_TICKS,
    JAW_LEVER_M,
    MAX_LEAD_TICKS,
    TICKS_PER_DEGREE,
    Floors,
    derating,
    gentle,
)
from firmware_limits.jaws import lever_m
from firmware_limits.latch import Latch
from firmware_limits.motor import FULL_DUTY, TWELVE_VOLT, Variant
from firmware_limits.steps import Steps

SPEED_STEP = 50  # the servo's speed register counts in these, tick/s
_ARMING_SPEED, _ARMING_EFFORT = 100, 150  # a joint that takes torque creeps into its travel this gently
# A straining joint's effort makes up this share of what it lacks of the speed floor, on each tick, and its
# speed follows this long after. Both are fitted on the simulator, so that it does not overshoot.
_CLOSING_SHARE, _MOTOR_LAG_S = 0.15, 0.08


class Command(NamedTuple):
    goal: int
    speed: int
    effort: int


@dataclass(slots=True, kw_only=True)
class Axis:
    """One servo as the gate sees it: its ranges, its latest reading and what it was last sent."""

    travel: tuple[int, int] = (0, 4095)  # calibrated; the servo itself enforces it
    allowed: tuple[int, int] = (0, 4095)  # inside the travel; a goal outside may only come closer
    variant: Variant = TWELVE_VOLT
    power_up_effort: int = FULL_DUTY
    live: bool = False  # read on this tick, holding torque, and not restarted since it was set up
    position: int = 0
    speed: int = 0
    gained: int = 0  # speed, since the reading before
    voltage_v: float = 12.0
    temperature_c: int = 0
    goal: int = 0
    step: int = 0  # how far the goal moved at the last write
    goal_speed: int = 0
    rounded_off: float = 0.0  # the part of a wheel's last speed that its register was too coarse for
    effort: int = 0
    straining: bool = False  # it uses all the effort that it has, so it has fallen behind its goal
    behind_for: int = 0  # readings in a row in which a wheel trailed its speed by more than the lead floor


def clamp(value: float, low: float, high: float) -> float:
    """NaN fails every comparison, and so gives `low`."""
    return high if value > high else value if value > low else low


def _effort(axis: Axis, wanted: float, limit: float) -> float:
    """NaN keeps the present effort, since none at all would drop the arm."""
    return clamp(axis.effort if math.isnan(wanted) else wanted, 0, limit)


def running_duty(axis: Axis, direction: float) -> float:
    """The duty that turning uses up. A servo that is forced backwards gets none: it would push harder."""
    return axis.variant.duty_for_speed(abs(axis.speed), axis.voltage_v) if direction * axis.speed >= 0 else 0


def send(axis: Axis, goal: int, speed: int, effort: float) -> Command:
    axis.step = goal - axis.goal
    axis.goal = goal
    axis.goal_speed = speed
    axis.effort = _unlike_power_up(axis, effort)
    return Command(goal, speed, axis.effort)


def _unlike_power_up(axis: Axis, effort: float) -> int:
    """A restart reloads the power-up effort, so ours must differ for a restart to show."""
    whole = int(effort)
    return whole - 1 if whole == axis.power_up_effort and whole > 0 else whole


class Gate:
    def __init__(self, floors: Floors, rate_hz: int, brisk: bool = False) -> None:
        self._floors = floors = floors if brisk else gentle(floors)
        self._rate_hz, self._brisk = rate_hz, brisk
        ticks_per_s = floors.max_joint_speed_dps * TICKS_PER_DEGREE
        self._joint_speed = int(ticks_per_s / SPEED_STEP) * SPEED_STEP  # never 0, which is unlimited
        self._max_effort = floors.max_effort_pct * 10
        self._speed_gain = floors.max_joint_accel_dps2 * TICKS_PER_DEGREE / rate_hz  # tick/s, on one tick
        self.next_goal = Steps(floors, rate_hz, brisk).next_goal

    def joint(self, latch: Latch, axis: Axis, wanted: int, effort: float) -> Command | None:
        if latch.state != "enabled" or not axis.live:
            return None
        effort = _effort(axis, effort, min(self.joint_effort_limit(axis), self._catching_up(axis)))
        return send(axis, self.next_goal(axis, wanted), self._joint_speed, effort)

    def gripper(self, latch: Latch, axis: Axis, wanted: int, effort: float) -> Command | None:
        if latch.state != "enabled" or not axis.live:
            return None
        effort = _effort(axis, effort, min(self.grip_effort_limit(axis), self._catching_up(axis)))
        return send(axis, self.next_goal(axis, wanted), self._joint_speed, effort)

    def _catching_up(self, axis: Axis) -> float:
        """The most effort for a joint that has fallen behind. Its own ramp has gone on without it, so
        effort alone sets its speed, and any that is given back at once makes it lunge."""
        if not axis.straining:
            return FULL_DUTY
        coming = axis.speed + axis.gained * self._rate_hz * _MOTOR_LAG_S
        spare = self._joint_speed - (coming if axis.goal > axis.position else -coming)
        gain = clamp(spare * _CLOSING_SHARE, -self._speed_gain, self._speed_gain)
        return max(0, axis.effort + axis.variant.duty_for_speed(gain, axis.voltage_v))

    def hold(self, axis: Axis, sag_ticks: int) -> Command | None:
        """Keep a joint where it is, leading it by the sag that its load causes. Allowed in any state."""
        low, high = axis.travel
        if not axis.live or not low - ARMING_SLACK_TICKS <= axis.position <= high + ARMING_SLACK_TICKS:
            return None  # further out, any goal would drive it to a limit
        goal = axis.position + clamp(sag_ticks, -MAX_LEAD_TICKS, MAX_LEAD_TICKS)
        reached = (*axis.allowed, axis.position, axis.goal)  # the lead takes it no further out than these
        goal = clamp(clamp(goal, min(reached), max(reached)), low, high)
        command = send(axis, int(goal), self._joint_speed, min(axis.effort, self._most(axis)))
        axis.step = 0
        return command

    def ease(self, axis: Axis, effort: float) -> int:
        """An effort to write by itself, which gives no torque to a limp servo. It can only fall."""
        axis.effort = _unlike_power_up(axis, _effort(axis, effort, axis.effort))
        return axis.effort

    def energise(self, axis: Axis) -> Command | None:
        """The first goal for a limp joint: where it is, slowly and weakly in case that is wrong."""
        low, high = axis.travel
        if not low - ARMING_SLACK_TICKS <= axis.position <= high + ARMING_SLACK_TICKS:
            return None
        axis.goal = int(clamp(axis.position, low, high))
        effort = min(_ARMING_EFFORT * axis.variant.duty_share, self._pinching(axis, JAW_LEVER_M))
        return send(axis, axis.goal, min(_ARMING_SPEED, self._joint_speed), effort)

    def joint_effort_limit(self, axis: Axis) -> float:
        """Derates by less than a gripper does, since a joint that is cut too far drops the arm."""
        most = self._most(axis) * (1 + derating(self._floors, axis.temperature_c)) / 2
        return min(FULL_DUTY, most + running_duty(axis, axis.goal - axis.position)) if self._brisk else most

    def grip_effort_limit(self, axis: Axis) -> float:
        return self._pinching(axis, lever_m(axis.travel))

    def _pinching(self, axis: Axis, nm_per_n: float) -> float:
        force_n = self._floors.max_grip_force_n * derating(self._floors, axis.temperature_c)
        effort = axis.variant.duty_for_torque(force_n * nm_per_n, axis.voltage_v)
        running = running_duty(axis, axis.goal - axis.position)
        return min(FULL_DUTY, self._most(axis) + running * self._brisk, effort + running)

    def _most(self, axis: Axis) -> float:
        return self._max_effort * axis.variant.duty_share
