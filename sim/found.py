"""A robot as it is found: stops that are not the drawings', a calibration made by hand, and arms at rest.

Standard library only. The figures are from 49 follower arms whose owners published LeRobot calibrations.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sim import geometry
from sim.errors import SimError
from sim.layouts import LAST_TICK, LAYOUTS, MIDDLE_TICK, Arm, Joint, Layout

# The least, the commonest and the greatest travel in degrees, of the sweeps that reached both stops.
TRAVEL_DEG = {
    "shoulder_pan": (230, 240, 245),
    "shoulder_lift": (203, 208, 213),
    "elbow_flex": (191, 194, 199),
    "wrist_flex": (200, 206, 212),
    "wrist_roll": (334, 337, 341),
    "gripper": (125, 130, 136),
}
LONG_GRIPPER_DEG = 290.0  # one owner's parallel gripper
RESTING_WRIST_DEG = (50.0, 79.0)
MOST_OFF_DEG = 25.0
_LOPSIDED_DEG = 2.5  # a guess at how far the middle of a joint's travel can be from the drawings' zero
_CROOKED_DEG = 9.0  # how far from the middle pose a joint is held for homing; nine in ten rolls are within it
_PAST_THE_SEAM_DEG = (10.0, 40.0)
_OFF_THE_STOP_DEG = 0.2  # where a joint that lies on its stop settles
_OFF_THE_TABLE_M = 0.001
# A sweep starts from rest, so it is the other end that it falls short of.
_FAR_END = {"shoulder_lift": 1, "elbow_flex": 0}


@dataclass(frozen=True)
class Found:
    """By default it is well swept, and still LeRobot's zeros are a few degrees off, and the head's by 20°.

    `zeros_off_deg` is the most that a short sweep, or a roll held crooked, then adds. `swept_deg` gives the
    true angles between which a motor was swept, and those in `seam` were swept across their encoder's seam.
    Without `swept_rolls`, a wrist roll is saved as a full turn. `residual_deg` is the most that a measured
    zero errs by. With `exact`, LeRobot's degrees are the true angles. With `drawn` they are too, the stops
    are the drawings', and the arms are tucked in with their fingers up.

    The last four describe a kit that differs from its layout. With `raised_m` its arms stand on blocks.
    """

    seed: int = 0
    zeros_off_deg: float = 0.0
    swept_deg: Mapping[str, Sequence[float]] = field(default_factory=dict)
    seam: Sequence[str] = ()
    swept_rolls: bool = False
    long_grippers: Sequence[str] = ()
    residual_deg: float = 0.3
    exact: bool = False
    drawn: bool = False
    wheel_radius_m: float | None = None
    track_m: float | None = None
    mount_yaw_deg: Mapping[str, float] = field(default_factory=dict)
    raised_m: float = 0.0

    def __post_init__(self) -> None:
        _within("zeros_off_deg", self.zeros_off_deg, 0, MOST_OFF_DEG)
        _within("residual_deg", self.residual_deg, 0, 10)
        _within("raised_m", self.raised_m, 0, 0.5)
        if self.wheel_radius_m is not None:
            _within("wheel_radius_m", self.wheel_radius_m, 0.04, 0.1)
        if self.track_m is not None:
            _within("track_m", self.track_m, 0.2, 0.6)
        for yaw_deg in self.mount_yaw_deg.values():
            _within("mount_yaw_deg", yaw_deg, -360, 360)
        if (self.exact or self.drawn) and (self.zeros_off_deg or self.swept_deg or self.seam):
            raise SimError("a robot that is exact or drawn takes no zeros_off_deg, swept_deg or seam")
        if self.drawn and (self.long_grippers or self.swept_rolls):
            raise SimError("a robot that is drawn takes no long_grippers or swept_rolls")

    @classmethod
    def from_json(cls, fields: Any) -> "Found":
        try:
            return cls(**fields)
        except (TypeError, AttributeError):
            known = ", ".join(cls.__dataclass_fields__)
            raise SimError(f"found is {fields!r}; give an object with any of {known}") from None

    def layout(self, robot: str) -> Layout:
        """The same on every run."""
        _among("robot", [robot], list(LAYOUTS))
        layout = LAYOUTS[robot]
        limbs = [joint.name for joint in layout.joints if not joint.is_wheel]
        _among("joint", [*self.swept_deg, *self.seam], limbs)
        _among("gripper", self.long_grippers, [name for name in limbs if name.endswith("gripper")])
        _among("arm", list(self.mount_yaw_deg), [arm.name for arm in layout.arms])
        layout = replace(
            layout,
            arms=tuple(map(self._mounted, layout.arms)),
            wheel_radius_m=self.wheel_radius_m or layout.wheel_radius_m,
            track_m=self.track_m or layout.track_m,
        )
        if self.drawn:
            return layout
        joints = {joint.name: joint if joint.is_wheel else self._joint(joint) for joint in layout.joints}
        for arm in layout.arms:
            joints |= self._at_rest(layout, arm, [joints[arm.prefix + link.joint] for link in geometry.ARM])
        residual_deg = 0.0 if self.exact else self.residual_deg
        return replace(layout, joints=tuple(joints.values()), residual_deg=residual_deg)

    def _mounted(self, arm: Arm) -> Arm:
        (x, y, z), yaw_deg = arm.mount_m, self.mount_yaw_deg.get(arm.name, 0)
        return replace(arm, mount_m=(x, y, z + self.raised_m), yaw_rad=math.radians(yaw_deg))

    def _dice(self, motor: str, what: str) -> random.Random:
        """Its own for each draw, so that asking for one fault changes nothing else."""
        return random.Random(f"{self.seed} {motor} {what}")

    def _joint(self, drawn: Joint) -> Joint:
        kind = next((kind for kind in TRAVEL_DEG if drawn.name.endswith(kind)), None)
        joint = self._with_stops(drawn, kind) if kind else drawn
        whole_turn = kind == "wrist_roll" and not (self.swept_rolls or joint.name in self.swept_deg)
        joint = replace(joint, swept_rad=None if whole_turn else self._sweep(joint, kind))
        dice = self._dice(joint.name, "homing")
        joint = replace(joint, zero_tick=LAST_TICK / 2).homed(dice, 60)
        if self.exact:
            return joint
        assert joint.stops_rad is not None
        low, high = map(math.degrees, joint.stops_rad)
        crooked_deg = max(_CROOKED_DEG, self.zeros_off_deg if whole_turn else 0)
        held_deg = dice.uniform(-crooked_deg, crooked_deg)
        half_turn_deg = 180 / joint.gearing
        if joint.name in self.seam:
            past_deg = dice.uniform(*_PAST_THE_SEAM_DEG)
            held_deg = dice.choice((high - past_deg - half_turn_deg, low + past_deg + half_turn_deg))
        elif kind == "gripper":  # most are homed shut
            held_deg = max(low, high - half_turn_deg + 10)
        elif not whole_turn:
            held_deg = min(max(held_deg, high - half_turn_deg + 1), low + half_turn_deg - 1)
        return replace(
            joint,
            zero_tick=MIDDLE_TICK - math.radians(held_deg) * joint.ticks_per_rad,
            residual_deg=self._dice(joint.name, "residual").uniform(-1, 1) * self.residual_deg,
        )

    def _with_stops(self, joint: Joint, kind: str) -> Joint:
        assert joint.stops_rad is not None
        dice, (least, commonest, most) = self._dice(joint.name, "stops"), TRAVEL_DEG[kind]
        travel_deg = dice.triangular(least, most, commonest)
        low_rad = joint.stops_rad[0]  # of a gripper, where its fingers meet
        if kind != "gripper":
            middle_deg = 0.0 if self.exact else dice.triangular(-_LOPSIDED_DEG, _LOPSIDED_DEG)
            low_rad = math.radians(middle_deg - travel_deg / 2)
        gearing = LONG_GRIPPER_DEG / travel_deg if joint.name in self.long_grippers else 1.0
        return replace(joint, stops_rad=(low_rad, low_rad + math.radians(travel_deg)), gearing=gearing)

    def _sweep(self, joint: Joint, kind: str | None) -> tuple[float, float]:
        assert joint.stops_rad is not None
        low, high = joint.stops_rad
        if (asked := self.swept_deg.get(joint.name)) is not None:
            if not isinstance(asked, Sequence) or len(asked) != 2:
                raise SimError(f"swept_deg of {joint.name} is {asked!r}; give [low, high]")
            _within(f"the low end of {joint.name}'s sweep", asked[0], -360, math.degrees(high))
            _within("its high end", asked[1], max(asked[0], math.degrees(low)), 360)
            return max(low, math.radians(asked[0])), min(high, math.radians(asked[1]))
        if kind == "gripper":
            return low, high
        if self.exact:
            return max(low, -high), min(high, -low)
        if joint.name == "head_motor_2":
            return low, high
        dice = self._dice(joint.name, "sweep")
        short_rad = 2 * math.radians(dice.uniform(0, self.zeros_off_deg))
        at_the_top = _FAR_END.get(kind or "", dice.randint(0, 1))
        return (low, high - short_rad) if at_the_top else (low + short_rad, high)

    def _at_rest(self, layout: Layout, arm: Arm, joints: Sequence[Joint]) -> dict[str, Joint]:
        """Folded onto the stops, with the gripper hanging down as far as what it stands on lets it."""
        _, lift, elbow, wrist, *_ = joints
        assert lift.stops_rad is not None and elbow.stops_rad is not None and wrist.swept_rad is not None
        rest = [joint.rest_deg for joint in joints]
        # One whose base faces another way is turned to the front, where its elbow has room.
        rest[0] += max(-90.0, min(90.0, math.degrees(math.remainder(arm.yaw_rad, math.tau))))
        rest[1] = math.degrees(lift.stops_rad[0]) + _OFF_THE_STOP_DEG
        rest[2] = math.degrees(elbow.stops_rad[1]) - _OFF_THE_STOP_DEG
        rest[3] = self._dice(wrist.name, "rest").uniform(*RESTING_WRIST_DEG)
        rest[3] = min(rest[3], math.degrees(wrist.swept_rad[1]))
        while _digs_in(layout, arm, [math.radians(angle) for angle in rest]):
            rest[3] -= 0.25
        return {joint.name: replace(joint, rest_deg=angle) for joint, angle in zip(joints, rest, strict=True)}


def _digs_in(layout: Layout, arm: Arm, angles_rad: Sequence[float]) -> bool:
    (west, east), (south, north), (_, top) = geometry.DECKS_M[layout.stands_on]
    for joints, point_m, radius_m in geometry.FINGERTIPS:
        x, y, z = geometry.to_robot_frame(
            arm.mount_m, arm.yaw_rad, geometry.to_arm_frame(angles_rad[:joints], point_m)
        )
        clear_m = radius_m + _OFF_THE_TABLE_M
        if max(west - x, x - east, south - y, y - north, z - top) < clear_m:
            return True
    return False


def _within(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise SimError(f"{name} is {value!r}; give a number from {low:g} to {high:g}")


def _among(what: str, names: Sequence[str], choices: Sequence[str]) -> None:
    for name in names:
        if name not in choices:
            raise SimError(f"there is no {what} {name!r}; choose from {', '.join(choices)}")


EXACT, AS_DRAWN = Found(exact=True), Found(drawn=True)
DEFAULT = Found()  # for whoever does not ask


def or_default(found: Found | None) -> Found:
    return found or DEFAULT
