"""Toward a point by the least turning of the joints, which a stream of points needs in order to be smooth."""

from collections.abc import Sequence
from operator import mul

from robotd.body import kinematics
from robotd.body.description import Vec3

_DAMPING_M = 0.02  # keeps steps small near full reach, where a millimetre takes many degrees
_ROUNDS = 6
_LONGEST_STEP_RAD = 0.2


def approach(start: Sequence[float], point: Vec3, ranges: Sequence[tuple[float, float]]) -> tuple[float, ...]:
    """Damped least squares on the first four joints. Gives the nearest that it finds, reachable or not."""
    q = list(start)
    for _ in range(_ROUNDS):
        x, y, z = kinematics.tip(q)
        error = point[0] - x, point[1] - y, point[2] - z
        columns = dict(enumerate(kinematics.statics(q)[1][:4]))
        while True:
            steps = least_squares(columns, error, _DAMPING_M)
            stuck = [
                j for j, step in steps.items() if (q[j] >= ranges[j][1] if step > 0 else q[j] <= ranges[j][0])
            ]
            if not stuck:
                break
            del columns[stuck[0]]
        share = _LONGEST_STEP_RAD / max([_LONGEST_STEP_RAD, *map(abs, steps.values())])
        for j, step in steps.items():
            q[j] = max(ranges[j][0], min(ranges[j][1], q[j] + share * step))
    return tuple(q)


def least_squares(columns: dict[int, Vec3], error: Vec3, damping_m: float) -> dict[int, float]:
    """The least turn of these joints that moves the gripper by about `error`."""
    xx = yy = zz = damping_m**2
    xy = xz = yz = 0.0
    for x, y, z in columns.values():
        xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    det = xx * a + xy * b + xz * c
    inverse = (a, b, c), (b, xx * zz - xz * xz, xy * xz - xx * yz), (c, xy * xz - xx * yz, xx * yy - xy * xy)
    pull = [dot(row, error) / det for row in inverse]
    return {joint: dot(column, pull) for joint, column in columns.items()}


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(map(mul, a, b), 0.0)
