"""Fitting an arm's five zeros to poses in which something else says where its hand was.

Touches of a table and sightings from a camera differ only in their `errors`. What they share is here: the
hand's place for many poses at once, the play in the gears, and the doubt that is left.
"""

from collections.abc import Callable, Sequence
from math import radians
from typing import NamedTuple, Protocol

import numpy as np

from robotd.body import kinematics, so101
from robotd.body.vectors import Joints
from robotd.common.fitting import Array, least_squares

# A joint may be anywhere in its backlash, which was measured at 0.62° unloaded and 1.30° loaded
# (roboninecom/Backlash-Compensation-in-STS3215-Servo-Actuators). This is the deviation of the larger.
PLAY_RAD = radians(0.4)
# Half of that backlash. A load that leans the same way in every pose hides in a zero, and no fit shows it.
_HIDDEN_RAD = radians(0.65)
_SIGMAS = 3.0  # a doubt is a bound, not a typical error
_STEP = 1e-5
_ROUGHLY, _FINELY = (10, 1e-2), (1, 1e-3)  # times the noise, and the gain at which a round is the last
# Poses across the space in front of the arm, to turn degrees into millimetres.
_WORKSPACE = [(0.0, *map(radians, pitches), 0.0) for pitches in ((-30, 40, 50), (10, 10, 40), (40, -30, 10))]


class Measured(NamedTuple):
    """True angle = reading + `shift_rad`, to within `doubt_rad`. `typical_m` is the gripper's likely error.

    `link_doubt_rad` is for the pitch of the upper arm, the forearm and the hand, in which errors cancel.
    """

    shift_rad: Joints
    doubt_rad: Joints
    link_doubt_rad: Joints
    typical_m: float


class Watcher(Protocol):
    """A camera on the head that watches a card in the fingers. The cameras feature provides it.

    Readings are the arm's five joints and then the head's two. Each method raises SetupError.
    """

    def look(self, read: Callable[[], Joints]) -> str:
        """Take a picture, and keep it if it is worth it. Returns a few words for the owner."""

    def count(self) -> int:
        """How many pictures were kept."""

    def fit(self) -> Measured: ...


class Solution(NamedTuple):
    """`values` starts with the five shifts. A `misfit` or a `surprise` is about 1 for sound data."""

    values: Array
    covariance: Array
    misfit: float
    surprise: Array  # of each pose, to a fit of all the others


def turned(axis: int, angles: Array) -> Array:
    """One rotation about x, y or z for each angle."""
    found = np.zeros((*np.shape(angles), 3, 3))
    a, b = (axis + 1) % 3, (axis + 2) % 3
    found[..., axis, axis] = 1
    found[..., a, a] = found[..., b, b] = np.cos(angles)
    found[..., b, a] = np.sin(angles)
    found[..., a, b] = -found[..., b, a]
    return found


def hands(q: Array) -> tuple[Array, Array]:
    """The hand's rotation and origin in the arm's frame, for each row of angles.

    The origin is where the roll and wrist_flex axes cross. x is along the fingers, and z is toward the jaw.
    """
    pan = turned(2, -q[:, 0])
    upper, fore, wrist = (turned(1, q[:, 1:end].sum(axis=1)) for end in (2, 3, 4))
    in_plane = (
        np.array([so101.LIFT_U, so101.ROLL_V, so101.LIFT_Z])
        + upper[:, :, ::2] @ so101.UPPER_ARM
        + fore[:, :, ::2] @ so101.FOREARM
    )
    origins = np.einsum("nij,nj->ni", pan, in_plane) + np.array([so101.PAN_X, 0, 0])
    return pan @ wrist @ turned(0, so101.ROLL_ZERO_RAD - q[:, 4]), origins


def solve(
    errors: Callable[[Array, Array], Array],
    readings: Array,
    noise: float,
    start: Array,
    spread: Array,
    near: Array | None = None,
) -> Solution:
    """`errors(angles, other unknowns)` has a row for each pose, each entry good to `noise`, or 0 if unseen.

    Each unknown is believed to lie within about `spread` of `start`. The search may begin `near` an answer.
    """

    def at(values: Array, nudge: Array | float = 0.0) -> Array:
        return errors(readings + values[:5] + nudge, values[5:])

    def play(values: Array) -> Array:
        moves = np.stack([at(values, _STEP * axis) - at(values) for axis in np.eye(5)], axis=2)
        return moves * PLAY_RAD / _STEP

    def weighed(values: Array) -> Array:
        return np.asarray(np.einsum("nij,nj->ni", weight, at(values)), float)

    def residuals(values: Array) -> Array:
        return np.concatenate([weighed(values).ravel(), (values - start) / spread])

    # How play moves the hand is not known until the zeros roughly are.
    values, rounds = (start, (_ROUGHLY, _FINELY)) if near is None else (near, (_FINELY,))
    for coarseness, enough in rounds:
        moves = play(values)
        # Play moves all of a pose's entries together, so they count for less than their number.
        variance = moves @ moves.transpose(0, 2, 1) + (noise * coarseness) ** 2 * np.eye(moves.shape[1])
        weight = np.linalg.inv(np.linalg.cholesky(variance))
        fit = least_squares(residuals, values.tolist(), enough)
        values = fit.values
    left = weighed(values)
    entries = np.count_nonzero(at(values), axis=1)
    slopes = fit.slopes[: left.size].reshape(*left.shape, -1)
    misfit, surprise, pulls = _judge(left, slopes, fit.covariance, entries)
    # What looks like too much play is judged alone too, or a picture's many corners would drown it.
    along = np.linalg.qr(weight @ moves)[0].transpose(0, 2, 1)
    strains = np.einsum("nij,nj->ni", along, left)
    strain, strained, _ = _judge(strains, along @ slopes, fit.covariance, entries.clip(0, along.shape[1]))
    misfit, surprise = max(misfit, strain), np.maximum(surprise, strained)
    # A fit that is worse than expected widens the doubt. One that is better may only be lucky.
    covariance = fit.covariance * max(1.0, misfit) ** 2
    # So does the most surprising pose, by how far it pulls the zeros, since it may be a mistake.
    pull = pulls[surprise.argmax()] / 2
    return Solution(values, covariance + np.outer(pull, pull), misfit, surprise)


def _judge(left: Array, slopes: Array, covariance: Array, entries: Array) -> tuple[float, Array, Array]:
    """The misfit, each pose's surprise, and how far each pose has moved the unknowns."""
    leverage = slopes @ covariance @ slopes.transpose(0, 2, 1)
    alone = np.linalg.solve(np.eye(left.shape[1]) - leverage, left[:, :, None])[:, :, 0]
    misfit = np.sqrt(np.sum(left**2) / max(entries.sum() - np.einsum("nii->", leverage), 1))
    surprise = np.sqrt(np.abs(np.sum(left * alone, axis=1)) / entries.clip(1))
    return float(misfit), surprise, np.einsum("nij,ni->nj", slopes, alone) @ covariance


def measured(shift_rad: Sequence[float], covariance: Array) -> Measured:
    """From the five shifts and their covariance."""
    doubts = np.hypot(_SIGMAS * np.sqrt(np.diag(covariance)), _HIDDEN_RAD)
    sums = np.tri(3)
    links = np.diag(sums @ (_SIGMAS**2 * covariance[1:4, 1:4] + _HIDDEN_RAD**2 * np.eye(3)) @ sums.T) ** 0.5
    levers = np.array([kinematics.statics(q)[1] for q in _WORKSPACE])
    variance = np.einsum("nai,ab,nbi->n", levers, covariance, levers).mean()
    shifts = (np.array(shift_rad) + np.pi) % (2 * np.pi) - np.pi
    return Measured(
        tuple(shifts.tolist()), tuple(doubts.tolist()), tuple(links.tolist()), float(np.sqrt(variance))
    )
