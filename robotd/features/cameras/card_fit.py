"""An arm's zeros from the head camera's pictures of a card in its fingers.

Nothing about the camera need be known. Its lens, its bracket, the head's zeros and the card's place in the
fingers are fitted along with the arm. A camera that stood still could not tell the pan's zero from its own
direction. Turning the head shows where the head's axis stands, and the description says in which direction
from the arm that is. The roll's zero comes from the card lying flat on the fixed finger.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise, product
from math import degrees, pi, radians
from typing import NamedTuple

import numpy as np

from robotd.body import so101, zero_fit
from robotd.body.description import Arm, Head
from robotd.body.vectors import Joints, furthest
from robotd.body.zero_fit import Measured, Solution, turned
from robotd.common.errors import SetupError
from robotd.common.fitting import Array
from robotd.features.cameras.lens import Lens, Transform
from robotd.features.cameras.sheets import card_corners

# Each unknown, with how far it may be from the drawings or the config. All are guesses.
_SPREADS = {
    "card_turn": (radians(1.5), radians(5), 1.0),  # about the fingers, about the jaw's hinge, in its plane
    "card_m": (0.05, 0.05, 0.02),
    "print": (0.05, 0.03),  # the page's scale, and how much smaller glare makes each marker look
    "mast_m": (0.002, 0.002, 0.03),  # its foot, against the arm's base. This limits the pan.
    "mast_lean": (radians(0.5), radians(0.5)),
    "head_zeros": (0.5, 0.5),
    "neck_m": (0.02,),
    "bracket_m": (0.02, 0.02, 0.02),
    "bracket_turn": (0.1, 0.1, 0.1),
    "lens": (0.5, 0.04, 0.04, 0.2, 0.2),  # the focal length's logarithm, the centre, k1 and k2
}
_ENDS = [0, *accumulate(map(len, _SPREADS.values())), None]
_PLACES = dict(zip([*_SPREADS, "stances"], pairwise(_ENDS), strict=True))
_CARD_AHEAD_M = 0.065  # of the gripper frame, when the fingers hold its margin
_CORNER_PX = 0.5  # in a picture of 480 rows; a guess, and more than rendered pictures show
_SAME_STANCE_RAD = radians(0.5)
_STARTS, _RIVAL = 3, 2.0  # the most starts that are tried, and how much worse than the best one may look
_MOST_SURPRISE, _MOST_MISFIT, _MOST_STRAYS = 2.5, 1.5, 0.1
_MOST_DOUBT_RAD = np.radians([7, 4, 4, 4])  # beyond which a table and an eye would do better
_MOST_OFF_FINGER_M = 0.007  # a card that is the wrong way up lies 16 mm off
_ADVICE = (
    "Swing the arm and the head further to each side.",
    "Swing the arm further to each side, and move the card both near and far.",
    "Move the card both near and far, and high and low.",
    "Roll and tip the wrist further, both ways.",
)


class Sighting(NamedTuple):
    """`corners` has a row for each of the card's: left and up over forward, or NaN if it was not seen."""

    arm: Joints
    head: Joints
    corners: Array


def fit_card(sightings: Sequence[Sighting], arm: Arm, head: Head, lens: Lens) -> Measured:
    """Raises SetupError, with the next step."""
    model, tried = _Model(sightings, arm, head, lens), []
    for start in model.starts():
        tried.append((model.solve(start), start))
        if np.median(tried[-1][0].surprise) <= _MOST_MISFIT:
            break
    solution, start = min(tried, key=lambda it: it[0].misfit)
    # A picture may be blurred, or older than its stamp. More than a few mean that something else is wrong.
    for _ in range(int(_MOST_STRAYS * len(sightings))):
        if _has_stray(solution):
            model.leave_out(int(solution.surprise.argmax()))
            solution = model.solve(start, solution.values)
    if _has_stray(solution) or not solution.misfit <= _MOST_MISFIT:
        raise SetupError(
            "No zeros explain these pictures. Glue the card to something stiff, fix it so that it cannot "
            "slip, and turn autofocus off. If this repeats, a joint of the arm or the head counts backwards "
            "or is loose on its horn: `robotd commission --only joints` checks the directions."
        )
    found = zero_fit.measured(solution.values[:5].tolist(), solution.covariance[:5, :5])
    if (
        found.doubt_rad[worst := int(np.argmax(found.doubt_rad[:4] / _MOST_DOUBT_RAD))]
        > _MOST_DOUBT_RAD[worst]
    ):
        raise SetupError(
            f"These pictures are too alike: {so101.JOINTS[worst]} is still in doubt by "
            f"{degrees(found.doubt_rad[worst]):.0f}°. {_ADVICE[worst]}"
        )
    if abs(_named(solution.values[5:])["card_m"][2]) > _MOST_OFF_FINGER_M:
        raise SetupError(
            "The card is not flat between the fingers with its pattern toward the moving jaw, so the wrist's "
            "roll would come out wrong. Turn it over, and shut the fingers on it."
        )
    return found


def _has_stray(solution: Solution) -> bool:
    return bool(solution.surprise.max() > _MOST_SURPRISE * max(1.0, float(np.median(solution.surprise))))


def _named(unknowns: Array) -> dict[str, Array]:
    return {name: unknowns[start:end] for name, (start, end) in _PLACES.items()}


def _rotation(roll: float, pitch: float, yaw: float) -> Array:
    return np.array(Transform.of((0, 0, 0), roll, pitch, yaw).rotation)


class _Model:
    def __init__(self, sightings: Sequence[Sighting], arm: Arm, head: Head, lens: Lens) -> None:
        self._arm, self._lens = arm, lens
        self._foot = np.array([*head.mount_m[:2], arm.mount_m[2]])  # of the mast, about which it may lean
        self._neck = np.add(head.mount_m, head.tilt_axis_m) - self._foot
        self._readings, self._heads, self._seen = (np.array(each) for each in zip(*sightings, strict=True))
        self._bracket = np.array(lens.mount.transform().rotation)
        self._card = np.pad(card_corners(), ((0, 0), (0, 0), (0, 1)))
        # While the head stays put, so does its play, and more pictures do not average that out.
        stances, which = [sightings[0].head], []
        for sighting in sightings:
            if furthest(sighting.head, stances[-1]) > _SAME_STANCE_RAD:
                stances.append(sighting.head)
            which.append(len(stances) - 1)
        self._stance = np.array(which)
        spreads = [(0.7, 0.5, 0.5, 0.5, 2.0), *_SPREADS.values(), [zero_fit.PLAY_RAD] * 2 * len(stances)]
        self._spread = np.concatenate(spreads)

    def _predict(self, angles: Array, unknowns: Array) -> Array:
        it = _named(unknowns)
        middles = self._card.mean(axis=1, keepdims=True)
        card = ((self._card - middles) * (1 - it["print"][1]) + middles).reshape(-1, 3) * (1 + it["print"][0])
        roll, pitch, yaw = it["card_turn"]
        card = card @ _rotation(0, 0, yaw).T + it["card_m"] + (_CARD_AHEAD_M, 0, 0)
        card = card @ _rotation(roll, pitch, 0).T + (so101.TIP_F, so101.TIP_Y, so101.TIP_X)
        turns, origins = zero_fit.hands(angles)
        points = card @ turns.transpose(0, 2, 1) + origins[:, None]
        points = points @ _rotation(0, 0, self._arm.mount_yaw_rad).T + self._arm.mount_m

        pan, tilt = (self._heads + it["head_zeros"] + it["stances"].reshape(-1, 2)[self._stance]).T
        points = (points - self._foot - it["mast_m"]) @ _rotation(it["mast_lean"][0], it["mast_lean"][1], 0)
        points = (points @ turned(2, pan) - self._neck - (it["neck_m"][0], 0, 0)) @ turned(1, tilt)
        points = (points - self._lens.mount.position_m - it["bracket_m"]) @ self._bracket
        points = points @ _rotation(*it["bracket_turn"])

        zoom, left, up, k1, k2 = it["lens"]
        flat = points[..., 1:] / np.maximum(points[..., :1], 0.05)
        r2 = np.minimum(flat[..., :1] ** 2 + flat[..., 1:] ** 2, 4.0)
        return np.asarray(np.exp(zoom) * flat * (1 + r2 * (k1 + r2 * k2)) + (left, up), float)

    def _errors(self, angles: Array, unknowns: Array) -> Array:
        return np.where(np.isnan(self._seen), 0.0, self._predict(angles, unknowns) - self._seen).reshape(
            len(angles), -1
        )

    def starts(self) -> list[Array]:
        """The roll's zero may be anywhere, any edge may be held, and the camera may be upside down."""
        starts: list[tuple[float, int, Array]] = []
        for wrist, edge, camera in product(np.arange(-2, 2) * pi / 2, repeat=3):
            start = np.zeros(len(self._spread))
            it = _named(start[5:])
            start[4], it["card_turn"][2], it["bracket_turn"][0] = wrist, edge, camera
            unlike = _shapes(self._predict(self._readings + start[:5], start[5:])) - _shapes(self._seen)
            starts.append((float(np.nanmean(unlike**2)), len(starts), start))
        return [start for unlike, _, start in sorted(starts)[:_STARTS] if unlike <= _RIVAL * min(starts)[0]]

    def leave_out(self, sighting: int) -> None:
        self._seen[sighting] = np.nan

    def solve(self, start: Array, near: Array | None = None) -> Solution:
        lens = self._lens.intrinsics
        noise = _CORNER_PX * max(1, min(lens.width, lens.height) / 480) / lens.fy
        return zero_fit.solve(self._errors, self._readings, noise, start, self._spread, near)


def _shapes(corners: Array) -> Array:
    """How the card looks in each picture, whatever its place and size."""
    centred = corners - np.nanmean(corners, axis=1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.nanmean(centred**2, axis=(1, 2), keepdims=True)), float)
