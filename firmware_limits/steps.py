"""How far a joint's goal may move on one tick. It keeps no state, so control may ask it too."""

from typing import Protocol

from firmware_limits.floors import MAX_LEAD_TICKS, RUNNING_LEAD_S, TICKS_PER_DEGREE, Floors, gentle

# Rounding two successive goals to whole ticks can change a step by this much.
_ROUNDING_TICKS = 2
# A goal that has stood for more ticks than this sets off from rest.
COASTING_TICKS = 2


class Joint(Protocol):
    allowed: tuple[int, int]
    position: int
    speed: int
    goal: int
    step: int  # how far the goal moved at the last write


class Steps:
    def __init__(self, floors: Floors, rate_hz: int, brisk: bool = False) -> None:
        floors, self._lead_s = (floors, RUNNING_LEAD_S) if brisk else (gentle(floors), 0.0)
        self._max_step = max(1, int(floors.max_joint_speed_dps * TICKS_PER_DEGREE / rate_hz))
        # Coarse, as goals are whole ticks. The servo's own ramp (`profile`) holds the exact floor.
        self._max_rise = int(floors.max_joint_accel_dps2 * TICKS_PER_DEGREE / rate_hz**2) + _ROUNDING_TICKS

    def next_goal(self, joint: Joint, wanted: int) -> int:
        """The goal nearest `wanted` within the range, speed, acceleration and lead floors."""
        last, step = joint.goal, joint.step
        if wanted > last:
            way, room, lead = 1, joint.allowed[1] - last, joint.position - last
        else:
            way, room, lead = -1, last - joint.allowed[0], last - joint.position
        reach, carried = way * (wanted - last), way * step
        rise = self._max_rise + carried if carried > 0 else self._max_rise
        if self._lead_s and way * joint.speed > 0:
            lead += int(way * joint.speed * self._lead_s)
        for limit in (room, self._max_step, rise, lead + MAX_LEAD_TICKS):
            if limit < reach:
                reach = limit
        return last + way * int(reach) if reach > 0 else last
