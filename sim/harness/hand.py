"""Motions like those of a hand on a leader arm: overlapping reaches, pauses, a tremor, and an encoder.

They are shaped to the speeds and accelerations of 103 episodes that three owners recorded on SO-101s.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim.geometry import to_arm_frame

Series = NDArray[np.float64]  # a row for each moment

START_DEG = (0.0, -20.0, 25.0, 40.0, 0.0)
_RANGES_DEG = ((-65, 65), (-70, 45), (-45, 65), (-10, 75), (-80, 80))
_LOWEST_M, _NEAREST_M = 0.08, 0.17  # of the gripper, so that no bound is near
_TICK_DEG = 360 / 4096
_PEAK_SPEED, _PEAK_ACCELERATION = 1.875, 5.77  # of a unit reach with the least jerk


@dataclass(frozen=True)
class _Reach:
    start_s: float
    takes_s: float
    by_deg: Series


def tips_m(angles_deg: Series) -> Series:
    return np.array([to_arm_frame(row) for row in np.radians(angles_deg).tolist()])


class Hand:
    def __init__(self, seed: int, seconds: float) -> None:
        chance, at, now_s = random.Random(seed), np.array(START_DEG), 0.3
        self.seconds, self._reaches = seconds, []
        self._tremor = np.array([(chance.uniform(4, 9), chance.uniform(0, math.tau)) for _ in at]).T
        while now_s < seconds - 1.5:
            far = chance.random() < 0.4
            by = _clear_move(chance, at, 1.0 if far else chance.uniform(0.1, 0.3))
            most_deg, length_m = np.abs(by).max(), math.dist(*tips_m(np.array([at, at + by])))
            haste = min(1.0, chance.lognormvariate(-0.75, 0.4) if far else chance.uniform(0.08, 0.3))
            takes_s = max(
                _PEAK_SPEED * max(most_deg / 240, length_m / 0.58) / haste,
                math.sqrt(_PEAK_ACCELERATION * most_deg / 2100),
            )
            if not far and chance.random() < 0.2:  # a quick correction
                takes_s = math.sqrt(_PEAK_ACCELERATION * most_deg / chance.uniform(900, 2300))
                takes_s = max(takes_s, _PEAK_SPEED * length_m / 0.8)
            self._reaches.append(_Reach(now_s, takes_s, by))
            at, now_s = at + by, now_s + takes_s * chance.uniform(0.75, 1.0) + chance.choice((0, 0, 0.2, 0.6))

    def at(self, times_s: Series) -> Series:
        """Five true angles in degrees, for each time."""
        times_s = times_s[:, None]
        angles = START_DEG + 0.05 * np.sin(math.tau * self._tremor[0] * times_s + self._tremor[1])
        for reach in self._reaches:
            s = np.clip((times_s - reach.start_s) / reach.takes_s, 0, 1)
            angles = angles + reach.by_deg * s**3 * (10 - 15 * s + 6 * s * s)
        return np.asarray(np.round(angles / _TICK_DEG) * _TICK_DEG)


def _clear_move(chance: random.Random, at: Series, share: float) -> Series:
    while True:
        by: Series = share * (np.array([chance.uniform(*ends) for ends in _RANGES_DEG]) - at)
        x, y, z = tips_m(at + np.linspace(0, 1, 6)[1:, None] * by).T
        if z.min() > _LOWEST_M and np.hypot(x, y).min() > _NEAREST_M and x.min() > 0.05:
            return by
