"""Between the motion of the robot's centre and the ticks of its wheels."""

from collections.abc import Iterable, Sequence
from math import cos, remainder, sin, tau

from robotd.body.description import Base, Motor, Vec3

TICKS_PER_TURN = 4096  # From the STS3215's datasheet.
# Guesses for rubber wheels on a hard floor: error per metre driven, and heading error per metre
# driven and per radian turned.
DRIFT, VEER_RAD_PER_M, TURN_DRIFT = 0.01, 0.002, 0.003


class Drive:
    """Wheel values are in the order of `base.motors`, and signed as the servos count them."""

    __slots__ = ("_from_wheel", "_to_wheel", "holonomic")

    def __init__(self, base: Base, motors: Iterable[Motor]) -> None:
        self.holonomic = base.kind == "omni"
        rows, columns = _omni(base) if self.holonomic else _differential(base)
        signs = {motor.name: motor.sign for motor in motors}
        gains = [signs[name] * TICKS_PER_TURN / (tau * base.wheel_radius_m) for name in base.motors]
        self._to_wheel = [(a * k, b * k, c * k) for (a, b, c), k in zip(rows, gains, strict=True)]
        self._from_wheel = [(a / k, b / k, c / k) for (a, b, c), k in zip(columns, gains, strict=True)]

    def to_wheels(self, vx: float, vy: float, omega: float) -> tuple[float, ...]:
        """Ticks per second for m/s and rad/s in the robot frame. Two wheels ignore `vy`."""
        return tuple([a * vx + b * vy + c * omega for a, b, c in self._to_wheel])

    def to_twist(self, ticks: Sequence[float]) -> Vec3:
        """(dx, dy, dheading) of the robot's centre for these ticks, or its velocity for ticks per second."""
        dx = dy = dheading = 0.0
        for (a, b, c), tick in zip(self._from_wheel, ticks, strict=True):
            dx += a * tick
            dy += b * tick
            dheading += c * tick
        return dx, dy, dheading


def advance(x: float, y: float, heading: float, dx: float, dy: float, dheading: float) -> Vec3:
    """The floor pose after a steady robot-frame twist: exact on an arc, with the heading within ±π."""
    half = dheading * 0.5
    chord = sin(half) / half if half else 1.0
    c, s = chord * cos(heading + half), chord * sin(heading + half)
    return x + c * dx - s * dy, y + s * dx + c * dy, remainder(heading + dheading, tau)


def _differential(base: Base) -> tuple[list[Vec3], list[Vec3]]:
    """For each wheel, its rim's travel per unit of twist, and the twist per metre of its rim's travel."""
    turn = 1.0 / base.track_m
    swing = base.axle_x_m * turn  # The robot turns about its axle, which swings the centre sideways.
    rows = [(1.0, 0.0, -base.track_m / 2), (1.0, 0.0, base.track_m / 2)]
    return rows, [(0.5, swing, -turn), (0.5, -swing, turn)]


def _omni(base: Base) -> tuple[list[Vec3], list[Vec3]]:
    rows = [(cos(a), sin(a), base.omni_radius_m + base.axle_x_m * sin(a)) for a in base.omni_angles_rad]
    # The columns of a 3x3 inverse are cross products of the other two rows, over the determinant.
    crosses = [
        (b * f - c * e, c * d - a * f, a * e - b * d)
        for (a, b, c), (d, e, f) in ((rows[i - 2], rows[i - 1]) for i in range(3))
    ]
    determinant = sum(p * q for p, q in zip(rows[0], crosses[0], strict=True))
    return rows, [(a / determinant, b / determinant, c / determinant) for a, b, c in crosses]
