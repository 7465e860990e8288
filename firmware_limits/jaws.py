"""What kind of jaw a gripper has, judged by its calibrated travel in ticks."""

import math

from firmware_limits.floors import JAW_LEVER_M, TICKS_PER_DEGREE

# In published calibrations the SO-101's own jaw turns 130 degrees, and never over 140. A servo that turns
# much further drives its fingers through gears.
_OWN_JAW_DEG, _MOST_OWN_JAW_DEG = 130.0, 150.0
# How far such fingers part. A guess, on the short side: a shorter stroke grips harder for the same torque.
_STROKE_M = 0.075


def _degrees(travel: tuple[int, int]) -> float:
    return (travel[1] - travel[0]) / TICKS_PER_DEGREE


def gearing(travel: tuple[int, int]) -> float:
    """The servo's turn for each turn of the SO-101 jaw that stands in for these fingers."""
    return _degrees(travel) / _OWN_JAW_DEG if _degrees(travel) > _MOST_OWN_JAW_DEG else 1.0


def lever_m(travel: tuple[int, int]) -> float:
    """The servo's torque for each newton at the pads."""
    return JAW_LEVER_M if gearing(travel) == 1 else _STROKE_M / math.radians(_degrees(travel))
