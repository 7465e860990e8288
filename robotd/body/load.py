"""What a gripper holds, as one more link of its arm."""

from collections.abc import Sequence
from math import cos, hypot, sin

from msgspec import Struct

from robotd.body import kinematics, so101
from robotd.body.geometry import Capsule

# A thing that nobody has seen is taken to lie within this of the point between the pads. It is a choice,
# which holds a cup 6 cm wide and 10 cm tall that is gripped 2.5 cm or more from either end.
UNSEEN_RADIUS_M = 0.08


class Size(Struct, frozen=True, array_like=True):
    """An upright thing as it was seen: its width, and how far it reaches below and above the grip."""

    width_m: float
    below_m: float
    above_m: float


class Load(Struct, frozen=True, array_like=True):
    """`capsule` is known to be there, in the hand's coordinates. It may reach `unseen_m` further."""

    capsule: Capsule
    unseen_m: float = 0.0

    @property
    def at_most(self) -> Capsule:
        return (*self.capsule[:6], self.capsule[6] + self.unseen_m)


def gripped(q: Sequence[float], seen: Size | None) -> Load:
    """What an arm in this pose has between its pads."""
    radius_m = max(0.0, kinematics.gap_m(q[5])) / 2
    f, x = so101.TIP_F, so101.TIP_X + radius_m
    if seen is None:
        return Load((f, x, 0.0, f, x, 0.0, radius_m), max(0.0, UNSEEN_RADIUS_M - radius_m))
    # A capsule that is shorter and a little wider than a cylinder holds its rims with less to spare.
    radius_m = max(radius_m, seen.width_m / 2)
    short_m = min(radius_m, seen.below_m + seen.above_m) / 2
    pitch, roll = kinematics.pitch(q), q[4] - so101.ROLL_ZERO_RAD
    up_f, up_x, up_y = -sin(pitch), cos(roll) * cos(pitch), -sin(roll) * cos(pitch)
    a, b = ((f + z * up_f, x + z * up_x, z * up_y) for z in (short_m - seen.below_m, seen.above_m - short_m))
    return Load((*a, *b, hypot(radius_m, short_m)))
