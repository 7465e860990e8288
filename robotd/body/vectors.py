"""Arithmetic on joint angles and velocities, as plain tuples."""

from collections.abc import Iterable, Sequence
from operator import mul

from robotd.body.description import Vec3

Joints = tuple[float, ...]


def toward(start: Joints, finish: Joints, share: float) -> Joints:
    return finish if share >= 1 else tuple([a + (b - a) * share for a, b in zip(start, finish, strict=True)])


def moved(at: Joints, velocity: Joints, time_s: float) -> Joints:
    return tuple([q + speed * time_s for q, speed in zip(at, velocity, strict=True)])


def scaled(velocity: Joints, share: float) -> Joints:
    return tuple([speed * share for speed in velocity])


def furthest(a: Sequence[float], b: Sequence[float]) -> float:
    return max([abs(x - y) for x, y in zip(a, b, strict=True)])


def within(at: Joints, ranges: Sequence[tuple[float, float]], now: Joints) -> Joints:
    """Inside each range, or no further outside it than `now` is."""
    return tuple(
        [max(min(low, q), min(max(high, q), to)) for to, (low, high), q in zip(at, ranges, now, strict=True)]
    )


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(map(mul, a, b), 0.0)


def damped_inverse(columns: Iterable[Vec3], damping_m: float) -> tuple[tuple[Vec3, Vec3, Vec3], float]:
    """The inverse of J Jᵀ + damping² I for a Jacobian's columns, as rows and what to divide them by."""
    xx = yy = zz = damping_m**2
    xy = xz = yz = 0.0
    for x, y, z in columns:
        xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    return ((a, b, c), (b, d, e), (c, e, f)), xx * a + xy * b + xz * c


def least_squares(columns: dict[int, Vec3], error: Vec3, damping_m: float) -> dict[int, float]:
    """The least turn of these joints that moves the gripper by about `error`."""
    rows, det = damped_inverse(columns.values(), damping_m)
    pull = [dot(row, error) / det for row in rows]
    return {joint: dot(column, pull) for joint, column in columns.items()}
