"""An arm's zeros from one held pose, and from touches of four spots on a level table of unknown height.

Heights alone say little: with ten touches anywhere on a table, the elbow can stay in doubt by over 20°. So
each spot is touched twice, at two slants, and the zeros must bring both touches to one point. No table shows
the pan or the roll, so those two are only as good as the owner's eye.
"""

from collections.abc import Mapping
from math import degrees, radians, remainder, tau

import numpy as np

from robotd.body import so101, zero_fit
from robotd.body.vectors import Joints
from robotd.body.zero_fit import Measured
from robotd.common.errors import SetupError
from robotd.common.fitting import Array

SPOTS = ("near", "far", "left", "right")
Touch = tuple[str, str]  # a spot, and "steep" or "shallow"
HELD_RAD = (0.0, 0.0, 0.0, 0.0, so101.ROLL_ZERO_RAD)  # the L, with the jaw on top

# Guesses: how far a pose held by eye may be out, with a degree for the play, and how well a spot is hit.
_BY_EYE_RAD, _AIM_M = radians(6), 0.0015
_AGREE_RAD = 2 * _BY_EYE_RAD + radians(1)  # between two things that were each judged by eye
_ROLL_BY_EYE_RAD = radians(9)  # it has no second look to check it, and a wide doubt costs little there
_UNSEEN_RAD = radians(1.5)  # added to a sweep's doubt, for the play and for a base that sits askew
_LEVEL_RAD = radians(0.5)  # of the table against the arm's base; a guess
# The middle of the fixed finger's rounded end, in the hand, from its mesh. The radius hides in the table.
_FINGERTIP_M, _FINGERTIP_SPREAD_M = np.array([so101.ROLL_F + 0.0995, 0.0, -0.0114]), 0.0015
# Sound touches seldom fail these, and touching one spot again costs little.
_MOST_SURPRISE, _MOST_MISFIT, _MOST_CLASH = 2.2, 1.6, 3.0
_MOST_DOUBT_RAD = radians(9)
_PITCHING = slice(1, 4)


class StrayTouchError(SetupError):
    """The two touches of one spot did not meet, and those of the others did."""

    def __init__(self, spot: str) -> None:
        super().__init__(
            f"The touches of the {spot} spot do not agree with the others. The fingertip slipped or was in "
            "the air, or the robot or the table moved."
        )
        self.spot = spot


def fit_touches(held: Joints, touches: Mapping[Touch, Joints], known_rad: Joints) -> Measured:
    """The readings already have their zeros right to within `known_rad`, if the sweep can be believed.

    Raises SetupError, with the next step.
    """
    by_eye = np.subtract(HELD_RAD, held)
    solution = _solve(by_eye, touches)
    if not _sound(solution):
        others = {spot: _solve(by_eye, _without(touches, spot)) for spot in SPOTS}
        if _sound(others[stray := min(SPOTS, key=lambda spot: others[spot].misfit)]):
            raise StrayTouchError(stray)
        raise SetupError(
            "No zeros bring these touches together on a level table. Keep the robot and the table still, and "
            "put the very tip of the finger on each spot. If this repeats, a joint counts backwards or is "
            "loose on its horn: `robotd commission --only joints` checks the directions."
        )
    shifts, covariance = solution.values[:5].copy(), solution.covariance[:5, :5].copy()
    if max(zero_fit.measured(shifts.tolist(), covariance).doubt_rad[_PITCHING]) > _MOST_DOUBT_RAD:
        raise SetupError(
            "These touches are too alike to tell the joints apart. Use a surface that is closer, and nearer "
            "the height of the arm's base. Spread the spots further, and slant the fingers more."
        )
    ahead = -(touches["far", "steep"][0] + touches["far", "shallow"][0]) / 2
    _require_agreement(by_eye, shifts, ahead, touches)
    shifts[0] = (by_eye[0] + ahead) / 2
    return _with_sweep(shifts, covariance, np.array(known_rad))


def _without(touches: Mapping[Touch, Joints], spot: str) -> dict[Touch, Joints]:
    return {touch: angles for touch, angles in touches.items() if touch[0] != spot}


def _sound(solution: zero_fit.Solution) -> bool:
    return bool(solution.misfit <= _MOST_MISFIT and solution.surprise.max() <= _MOST_SURPRISE)


def _solve(by_eye: Array, touches: Mapping[Touch, Joints]) -> zero_fit.Solution:
    readings = np.array(list(touches.values()))
    _, firsts, which = np.unique([spot for spot, _ in touches], return_index=True, return_inverse=True)

    def tips(angles: Array, off_m: Array | float = 0.0) -> Array:
        turns, origins = zero_fit.hands(angles)
        return np.asarray(origins + turns @ (_FINGERTIP_M + off_m), float)

    def errors(angles: Array, unknowns: Array) -> Array:
        finger, height, slope, spots = np.split(unknowns, (3, 4, 6))
        places = spots.reshape(-1, 2)[which]
        return tips(angles, finger) - np.column_stack([places, height + places @ slope])

    guessed = tips(readings + by_eye)
    start = [*by_eye, 0, 0, 0, guessed[:, 2].mean(), 0, 0, *guessed[firsts, :2].ravel()]
    # The held pose is only where the search starts, so that it can be checked against the result.
    joints = [1e-4, 0.3, 0.3, 0.3, 1e-4]
    spread = [*joints, *[_FINGERTIP_SPREAD_M] * 3, 1, _LEVEL_RAD, _LEVEL_RAD, *[1] * 2 * len(firsts)]
    return zero_fit.solve(errors, readings, _AIM_M, np.array(start), np.array(spread))


def _require_agreement(by_eye: Array, shifts: Array, ahead: float, touches: Mapping[Touch, Joints]) -> None:
    if not touches["left", "steep"][0] < touches["far", "steep"][0] < touches["right", "steep"][0]:
        raise SetupError(
            "The left and right spots were not on those sides of the far one, as the arm sees them. If they "
            "were, the pan counts backwards: `robotd commission --only joints` mends that."
        )
    if (gap := abs(by_eye[0] - ahead)) > _AGREE_RAD:
        raise SetupError(
            f"The held pose and the far spot were {degrees(gap):.0f}° apart, and both must be straight ahead "
            "of the arm's base. Sight along the base for each."
        )
    for joint in (1, 2, 3):
        if (gap := abs(by_eye[joint] - shifts[joint])) > _AGREE_RAD + _BY_EYE_RAD:
            raise SetupError(
                f"By the touches, {so101.JOINTS[joint]} was {degrees(gap):.0f}° from the L when you held it. "
                "Hold the upper arm upright, and the forearm and hand level."
            )


def _with_sweep(shifts: Array, covariance: Array, known_rad: Array) -> Measured:
    """The middle of a full sweep is a measurement too. It counts unless the touches contradict it."""
    both = covariance[_PITCHING, _PITCHING] + np.diag(known_rad[_PITCHING] ** 2)
    if shifts[_PITCHING] @ np.linalg.solve(both, shifts[_PITCHING]) <= _MOST_CLASH**2:
        gain = covariance[_PITCHING, _PITCHING] @ np.linalg.inv(both)
        shifts[_PITCHING] -= gain @ shifts[_PITCHING]
        covariance[_PITCHING, _PITCHING] -= gain @ covariance[_PITCHING, _PITCHING]
    bounds = {}
    for joint, by_eye in ((0, _BY_EYE_RAD), (4, _ROLL_BY_EYE_RAD)):
        # The sweep's zero stands if it is the better one, and the eye cannot tell it from its own.
        swept = known_rad[joint] + _UNSEEN_RAD < by_eye and abs(remainder(shifts[joint], tau)) <= by_eye
        bounds[joint] = known_rad[joint] + _UNSEEN_RAD if swept else by_eye
        shifts[joint] *= not swept
        covariance[joint, :] = covariance[:, joint] = 0
        covariance[joint, joint] = bounds[joint] ** 2 / 3  # anywhere within the bound
    found = zero_fit.measured(shifts.tolist(), covariance)
    return found._replace(doubt_rad=tuple(float(bounds.get(j, it)) for j, it in enumerate(found.doubt_rad)))
