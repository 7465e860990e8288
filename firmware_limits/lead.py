"""A wheel that stops by itself: it is in position mode, and its goal is renewed just ahead of it.

The servo moves a target toward the goal at the commanded speed, brakes it so as to stop there, and pushes
the wheel after it. Readings give the target and the wheel within one turn. The goal counts the turns too,
and the target is always near it. This rests on github.com/0o8o0-blip/sts3215-firmware, an unofficial
rewrite of firmware 3.10, so commissioning proves it on each robot.
"""

import math
from dataclasses import dataclass

from firmware_limits.floors import MAX_RUN_ON_M, STRIKES
from firmware_limits.gate import SPEED_STEP, Command
from firmware_limits.profile import LEAD_GAIN, LEAD_MULTIPLIER
from firmware_limits.registers import Feedback

LAST_GOAL = 32767  # the register's: about 40 m either way
_GRACE_S = 0.1  # without a new goal, before the wheel slows. It bridges a late tick, or a few lost packets
_MOST_TICKS = 600  # whatever the wheel's size, so that the target stays well within half a turn of the goal
_WAITING_S = 0.05  # the target loses this much speed for the lead that it has and cannot use
_FASTEST_TICKS_PER_S = 3400  # a free wheel on the highest supply (datasheet)
_SEAM_TICKS = 32  # nearer the encoder's seam, a wheel could cross it between a reset and the next reading
_SLACK_TICKS, _BACKING_TICKS = 4, 25  # a reset takes as long as the target needs to come back by the second
_DRAGGED_TICKS = 30  # beyond what its effort can use: more than a stop leaves, and under 3 mm


def apart(one: int, other: int) -> int:
    return (one - other + 2048) % 4096 - 2048


def most_ticks(radius_m: float) -> float:
    """The furthest that a goal may lie ahead of a wheel of this size."""
    return min(_MOST_TICKS, MAX_RUN_ON_M / radius_m * 4096 / math.tau)


def goal_at(ticks: float) -> int:
    return max(-LAST_GOAL, min(LAST_GOAL, round(ticks / LEAD_MULTIPLIER)))


def ahead(last_goal: int, seen: Feedback, speed: int, effort: int, most: float) -> Command:
    """What keeps a wheel at this speed for a moment longer. Its target waits if the wheel is held back."""
    target = last_goal * LEAD_MULTIPLIER + apart(seen.target, last_goal * LEAD_MULTIPLIER)
    if not speed:
        return Command(goal_at(target), 0, effort)
    way = 1 if speed > 0 else -1
    behind = max(-most, min(most, way * apart(seen.target, seen.position)))
    usable = _usable_ticks(effort)
    pace = abs(speed) - max(0, behind - usable) / _WAITING_S
    pace = max(1, int(pace / SPEED_STEP)) * SPEED_STEP
    braking = pace * pace / (200 * seen.acceleration)
    lead = min(most - LEAD_MULTIPLIER / 2, usable + braking + pace * _GRACE_S + LEAD_MULTIPLIER)
    return Command(goal_at(target + way * (lead - behind)), way * pace, effort)


def _usable_ticks(effort: int) -> float:
    """With its target this far off, a wheel uses all of this effort."""
    return effort * 4 / LEAD_GAIN


def _near_seam(position: int) -> bool:
    return abs(apart(position, 0)) < _SEAM_TICKS


@dataclass(slots=True)
class Lead:
    """What the filter knows of a wheel that it leads. Ages are counted in reads of the bus."""

    goal: int | None = None  # the last one, or None while the servo's count of turns is unknown
    doubtful: bool = False  # that count was reset near the seam
    resetting_for: int = 0
    target: int | None = None
    straying_for: int = 0  # its target has moved where it was not sent
    dragged_for: int = 0  # it is told to rest, and far from its target
    astray: bool = False  # it has not done as this design expects, and may not be driven

    def take_reading(self, seen: Feedback, told: int, rate_hz: int) -> None:
        before, self.target = self.target, seen.target
        if not seen.torque or before is None:
            self.straying_for = self.dragged_for = 0
            if not self.resetting_for:
                self.goal = None
            return
        step = apart(seen.target, before)
        sent = apart(self.goal * LEAD_MULTIPLIER, seen.target) if told and self.goal is not None else 0
        if step and step * sent <= 0:
            self.straying_for += 1
        elif step or not told:
            self.straying_for = 0
        # A target that is told to stop or to turn back must first brake.
        braking_s = _FASTEST_TICKS_PER_S / (100 * max(1, seen.acceleration))
        self.astray |= self.straying_for > (braking_s + _GRACE_S) * rate_hz
        dragged = not told and self._unused_ticks(seen) > _DRAGGED_TICKS
        self.dragged_for = self.dragged_for + 1 if dragged else 0

    @property
    def is_dragged(self) -> bool:
        """Given any effort, it would go all the way back."""
        return self.dragged_for >= STRIKES

    def must_reset(self, seen: Feedback, speed: float) -> bool:
        """Before it is given this speed. To back off a block, it should not first wait for its target."""
        if self.goal is None or abs(self.goal) > 0.98 * LAST_GOAL:
            return True
        backing = not seen.speed and speed * apart(seen.target, seen.position) < 0
        return backing and self._unused_ticks(seen) > _BACKING_TICKS

    def should_reset(self, seen: Feedback) -> bool:
        """Of a wheel at rest. One that was blocked has a target left ahead of it, which a reset takes in."""
        if self.must_reset(seen, 0) or self._unused_ticks(seen) > _SLACK_TICKS:
            return True
        assert self.goal is not None
        return (self.doubtful or abs(self.goal) > LAST_GOAL / 2) and not _near_seam(seen.position)

    def count_from(self, position: int) -> None:
        """The servo has just forgotten its turns."""
        self.goal, self.doubtful = goal_at(position), _near_seam(position)

    @staticmethod
    def _unused_ticks(seen: Feedback) -> float:
        return abs(apart(seen.target, seen.position)) - _usable_ticks(seen.effort)
