"""Ways for an SO-101 to take an upright object from the side, and to set it down again."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from robotd.body import inverse, kinematics, so101
from robotd.body.description import Arm, Vec3
from robotd.body.geometry import box_depth, segment_box_distance
from robotd.body.kinematics import gap_m
from robotd.body.load import Size, gripped
from robotd.common.errors import Refusal
from robotd.envelope.bounds import Breaches, Envelope, World, allowance_for, worsened
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Pose, Snapshot
from robotd.envelope.robot import Robot
from robotd.envelope.route import Place
from robotd.features.navigation.floor import ahead, carried, relative
from robotd.features.navigation.layout import Surface, Thing
from robotd.motion.plan import world_of

# Wider, and the jaw meets the object at over 45 degrees and squeezes it out.
MAX_WIDTH_M = 0.078
# The jaw opens sideways at these rolls. At the first, the fixed finger is on the object's left.
ROLLS_DEG = (math.degrees(so101.ROLL_ZERO_RAD) - 90, math.degrees(so101.ROLL_ZERO_RAD) + 90)
_PITCHES_DEG = (0.0, 20.0, 40.0, 60.0)
# These are choices, tried only on the simulator.
_CLEARANCE_M = 0.018  # on each side while the fingers pass the object: more than locating errs by
_TOUCHING_M = 0.002
_PAST_CENTRE_M = 0.004
_STAND_OFF_M = 0.025
_LOWEST_GRIP_M = 0.02
_ABOVE_SURFACE_M = 0.006
LIFT_M = 0.08
_CARRY_REACHES_M = (0.23, 0.27, 0.31)  # from the pan axis
_ASIDE_RAD = math.radians(40)


class Hold(NamedTuple):
    """How a gripper meets an object. `grip_m` is above the object's underside."""

    arm: str
    pitch: float
    roll: float
    grip_m: float

    def size_of(self, thing: Thing) -> Size:
        return Size(thing.width_m, self.grip_m, thing.height_m - self.grip_m)


class Grasp(NamedTuple):
    """Points for the gripper frame, in the arm's own frame and in the order of a pick.

    `aside` is at the height of `carry`, and out of the head's line of sight.
    """

    hold: Hold
    opening: float
    score: float
    before: Vec3
    beside: Vec3
    at: Vec3
    lifted: Vec3
    carry: Vec3
    aside: Vec3


def _jaw_rad(gap: float) -> float:
    """The inverse of `gap_m`."""
    lever_m, hinge_m = math.hypot(so101.PAD_IN_M, kinematics.JAW_LEVER_M), so101.HINGE_X - so101.TIP_X
    return math.atan2(so101.PAD_IN_M, kinematics.JAW_LEVER_M) + math.asin(min(1.0, (gap - hinge_m) / lever_m))


def place_of(pose: Pose) -> Place:
    return pose.x, pose.y, pose.heading


def standing_at(snapshot: Snapshot, place: Place) -> Snapshot:
    return replace(snapshot, pose=replace(snapshot.pose, x=place[0], y=place[1], heading=place[2]))


def _mount(arm: Arm, place: Place) -> Place:
    return *ahead(place, *arm.mount_m[:2])[:2], place[2] + arm.mount_yaw_rad


def to_arm(arm: Arm, place: Place, point: Vec3) -> Vec3:
    """A point of the floor frame, in the frame of an arm whose robot stands at `place`."""
    return *relative(_mount(arm, place), *point[:2]), point[2] - arm.mount_m[2]


def to_floor(arm: Arm, place: Place, point: Vec3) -> Vec3:
    return *ahead(_mount(arm, place), *point[:2])[:2], point[2] + arm.mount_m[2]


def between_fingers(q: Sequence[float]) -> Vec3:
    """Midway between the pads, in the arm's frame."""
    x, y, z = kinematics.tip(q)
    half_m, roll, pitch = gap_m(q[5]) / 2, q[4] - so101.ROLL_ZERO_RAD, kinematics.pitch(q)
    left_m, up_m = half_m * math.sin(roll), half_m * math.cos(roll)
    return *ahead((x, y, -q[0]), up_m * math.sin(pitch), left_m)[:2], z + up_m * math.cos(pitch)


class Reach:
    """What the arms can do from where the snapshot has the base, inside a grant and clear of surfaces."""

    def __init__(
        self, robot: Robot, grant: Grant, snapshot: Snapshot, surfaces: Mapping[str, Surface]
    ) -> None:
        self._robot, self._grant, self._surfaces = robot, grant, surfaces
        self._envelope, self._world = Envelope(robot, grant), world_of(snapshot)
        self._place = place_of(snapshot.pose)
        self.hindrance = ""  # the first reason for which a grasp was dropped

    def grasps(self, arm: str, thing: Thing) -> list[Grasp]:
        """Best first."""
        return sorted(self._each(arm, thing), key=lambda grasp: -grasp.score)

    def can_grasp(self, arm: str, thing: Thing) -> bool:
        return any(self._each(arm, thing))

    def _each(self, arm: str, thing: Thing) -> Iterator[Grasp]:
        if thing.width_m > MAX_WIDTH_M:
            self.hindrance = (
                f"It is about {thing.width_m * 1000:.0f} mm wide, and the gripper holds "
                f"{MAX_WIDTH_M * 1000:.0f} at most."
            )
            return
        # A little above the middle hangs upright. The hand's own bulk may need more.
        grips = sorted({max(_LOWEST_GRIP_M, share * thing.height_m) for share in (0.55, 0.8)})
        for pitch in _PITCHES_DEG:
            for roll in ROLLS_DEG:
                holds = (Hold(arm, pitch, roll, grip_m) for grip_m in grips if grip_m < thing.height_m)
                if grasp := next(filter(None, (self.grasp(thing, hold) for hold in holds)), None):
                    yield grasp
        self.hindrance = self.hindrance or "It is too flat to take from the side."

    def grasp(self, thing: Thing, hold: Hold, gap: float = _TOUCHING_M) -> Grasp | None:
        """`gap` is left between the fixed finger and the object."""
        try:
            return self._grasp(thing, hold, gap)
        except Refusal as refusal:
            self.hindrance = self.hindrance or refusal.detail
            return None

    def _grasp(self, thing: Thing, hold: Hold, gap: float) -> Grasp:
        arm, radius_m = self._robot.body.arms[hold.arm], thing.width_m / 2
        x, y, z = to_arm(arm, self._place, (thing.x, thing.y, thing.z + hold.grip_m))
        side, jaw = -math.copysign(1, hold.roll), _jaw_rad(thing.width_m + 2 * _CLEARANCE_M)
        # The arm's plane passes beside the object, by as much as its fixed finger does.
        out_m = math.hypot(x - so101.PAN_X, y)
        bearing = math.atan2(y, x - so101.PAN_X) + side * math.atan2(radius_m + gap + so101.TIP_X, out_m)
        slope = math.tan(math.radians(hold.pitch))

        def near(forward_m: float, wide_m: float, up_m: float = 0.0) -> Vec3:
            return *ahead((x, y, bearing), forward_m, side * (radius_m + wide_m))[:2], z + up_m

        back_m = radius_m + _STAND_OFF_M
        before, beside = (
            near(-back_m, _CLEARANCE_M, min(LIFT_M, back_m * slope)),
            near(_PAST_CENTRE_M, _CLEARANCE_M),
        )
        at, lifted = near(_PAST_CENTRE_M, gap), near(0.0, gap, LIFT_M)
        empty = self._world._replace(loads={n: it for n, it in self._world.loads.items() if n != hold.arm})
        q = self._check(hold, at, jaw, self._world, {})
        for point in (beside, before):
            self._check(hold, point, jaw, empty, {})
        # What stands past a bound may be taken from there, so long as it then goes no deeper.
        load = self._world.loads.get(hold.arm) or gripped((*q, _jaw_rad(thing.width_m)), hold.size_of(thing))
        holding = empty._replace(loads={**empty.loads, hold.arm: load})
        allowance = allowance_for(self._envelope.arm_breaches(hold.arm, (*q, jaw), holding, "grasp"))
        self._check(hold, lifted, jaw, holding, allowance)

        def drawn_in(turn_rad: float) -> Vec3 | None:
            for reach_m in _CARRY_REACHES_M:
                point = *ahead((so101.PAN_X, 0.0, bearing + turn_rad), reach_m)[:2], lifted[2]
                try:
                    self._check(hold, point, jaw, holding, allowance)
                except Refusal:
                    continue
                return point
            return None

        carry = drawn_in(0.0) or lifted
        aside = drawn_in(math.copysign(_ASIDE_RAD, arm.mount_m[1]) - bearing) or carry
        twist = abs(math.radians(hold.roll) - self._world.arms[hold.arm][4]) / math.pi
        score = (
            1
            - hold.pitch / 120
            - 0.15 * twist
            - 0.2 * abs(bearing)
            - 0.3 * abs(hold.grip_m / thing.height_m - 0.55)
        )
        opening = self._robot.scales[arm.motors[5]].to_percent(jaw)
        return Grasp(hold, round(opening, 1), max(0.0, score), before, beside, at, lifted, carry, aside)

    def _check(
        self, hold: Hold, point: Vec3, jaw: float, world: World, allowance: Breaches
    ) -> Sequence[float]:
        """The joints that reach the point. Raises Refusal."""
        arm, subject = self._robot.body.arms[hold.arm], f"The {hold.arm} arm would"
        if box_depth(point, self._grant.arms[hold.arm].workspace_m) > -0.003:
            raise self._envelope.refusal("workspace:", subject)
        q = inverse.solve(
            *point,
            seed=self._world.arms[hold.arm],
            limits=[self._robot.limits_rad(motor) for motor in arm.motors[:5]],
            pitch_rad=math.radians(hold.pitch),
            roll_rad=math.radians(hold.roll),
        )
        if key := worsened(self._envelope.arm_breaches(hold.arm, (*q, jaw), world, "grasp"), allowance):
            raise self._envelope.refusal(key, subject)
        self.require_clear(hold.arm, (*q, jaw), _ABOVE_SURFACE_M)
        return q

    def require_clear(self, name: str, q: Sequence[float], margin_m: float = 0.0) -> None:
        """Raises Refusal if the arm would touch a surface."""
        arm = self._robot.body.arms[name]
        links = [carried(it, self._place) for it in kinematics.capsules(q, arm.mount_m, arm.mount_yaw_rad)]
        for surface, it in self._surfaces.items():
            if it.inset_m(*self._place[:2]) < -self._envelope.radius_m - margin_m:
                continue
            if any(segment_box_distance(link, it.box) - link[6] < margin_m for link in links):
                raise Refusal("collision.surface", f"The {name} arm would hit the {surface}.")
