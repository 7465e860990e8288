"""Exact distances between segments and boxes, as flat scalar code because they run on every tick.

Functions that take a capsule measure its axis: the caller subtracts the radius. A box's sides may be
infinite.
"""

from math import cos, hypot, sin, sqrt

from robotd.body.description import Vec3

Capsule = tuple[float, float, float, float, float, float, float]  # ax, ay, az, bx, by, bz, radius
Box = tuple[float, float, float, float, float, float]  # x0, y0, z0, x1, y1, z1

_POINT_M2 = 1e-24  # A squared length below this is rounding error.
_FAR_M = 1e6  # Stands in for an endless side where corners are needed; doubles still resolve a nanometre.


def segment_segment_distance(c1: Capsule, c2: Capsule) -> float:
    ax, ay, az, ux, uy, uz, _ = c1
    bx, by, bz, vx, vy, vz, _ = c2
    ux, uy, uz = ux - ax, uy - ay, uz - az
    vx, vy, vz = vx - bx, vy - by, vz - bz
    wx, wy, wz = ax - bx, ay - by, az - bz
    uu = ux * ux + uy * uy + uz * uz
    vv = vx * vx + vy * vy + vz * vz
    uv = ux * vx + uy * vy + uz * vz
    vw = vx * wx + vy * wy + vz * wz
    uw = ux * wx + uy * wy + uz * wz
    # Nearest points of the two lines, then of each segment in turn to the other's point.
    skew = uu * vv - uv * uv
    s = (uv * vw - vv * uw) / skew if skew > _POINT_M2 else 0.0
    s = 0.0 if s < 0.0 else 1.0 if s > 1.0 else s
    t = (uv * s + vw) / vv if vv > _POINT_M2 else 0.0
    t = 0.0 if t < 0.0 else 1.0 if t > 1.0 else t
    s = (uv * t - uw) / uu if uu > _POINT_M2 else 0.0
    s = 0.0 if s < 0.0 else 1.0 if s > 1.0 else s
    return hypot(wx + s * ux - t * vx, wy + s * uy - t * vy, wz + s * uz - t * vz)


def segment_box_distance(c: Capsule, box: Box) -> float:
    """The gap or, when they overlap, minus the shortest shift that would free the segment.

    Unlike the depth of the deepest point, that keeps growing as a link is pushed through a thin wall.
    """
    ax, ay, az, bx, by, bz, _ = c
    x0, y0, z0, x1, y1, z1 = box
    dx, dy, dz = bx - ax, by - ay, bz - az
    # The squared distance along the segment is convex, and its slope is linear between the places where
    # the segment crosses a face's plane. Bracket the zero of the slope with those, then interpolate.
    ex = ax - x0 if ax < x0 else ax - x1 if ax > x1 else 0.0
    ey = ay - y0 if ay < y0 else ay - y1 if ay > y1 else 0.0
    ez = az - z0 if az < z0 else az - z1 if az > z1 else 0.0
    falling = ex * dx + ey * dy + ez * dz
    if falling < 0.0:
        ex = bx - x0 if bx < x0 else bx - x1 if bx > x1 else 0.0
        ey = by - y0 if by < y0 else by - y1 if by > y1 else 0.0
        ez = bz - z0 if bz < z0 else bz - z1 if bz > z1 else 0.0
        rising = ex * dx + ey * dy + ez * dz
        if rising > 0.0:
            low, high = 0.0, 1.0
            planes = (x0 - ax, dx), (x1 - ax, dx), (y0 - ay, dy), (y1 - ay, dy), (z0 - az, dz), (z1 - az, dz)
            for offset, step in planes:
                if step and low < (t := offset / step) < high:
                    x, y, z = ax + t * dx, ay + t * dy, az + t * dz
                    slope = (
                        dx * (x - x0 if x < x0 else x - x1 if x > x1 else 0.0)
                        + dy * (y - y0 if y < y0 else y - y1 if y > y1 else 0.0)
                        + dz * (z - z0 if z < z0 else z - z1 if z > z1 else 0.0)
                    )
                    if slope < 0.0:
                        low, falling = t, slope
                    else:
                        high, rising = t, slope
            t = low + (high - low) * falling / (falling - rising)
            x, y, z = ax + t * dx, ay + t * dy, az + t * dz
            ex = x - x0 if x < x0 else x - x1 if x > x1 else 0.0
            ey = y - y0 if y < y0 else y - y1 if y > y1 else 0.0
            ez = z - z0 if z < z0 else z - z1 if z > z1 else 0.0
    squared = ex * ex + ey * ey + ez * ez
    if squared > _POINT_M2:
        return sqrt(squared)
    return -min(
        _overlap(ax, ay, bx, by, x0, y0, x1, y1),
        _overlap(ay, az, by, bz, y0, z0, y1, z1),
        _overlap(az, ax, bz, bx, z0, x0, z1, x1),
    )


def _overlap(ax: float, ay: float, bx: float, by: float, x0: float, y0: float, x1: float, y1: float) -> float:
    """The shortest shift, along x or across the segment, that frees a flat segment from a rectangle."""
    shift = min(max(ax, bx) - x0, x1 - min(ax, bx))
    nx, ny = by - ay, ax - bx
    if abs(nx) < 1e-12 or abs(ny) < 1e-12:  # Across is then along an axis, which the caller also tries.
        return shift
    if nx < 0.0:
        x0, x1 = x1, x0
    if ny < 0.0:
        y0, y1 = y1, y0
    across = min(nx * (x1 - ax) + ny * (y1 - ay), nx * (ax - x0) + ny * (ay - y0))
    return min(shift, across / hypot(nx, ny))


def box_depth(point: Vec3, box: Box) -> float:
    """Signed distance from a point to a box's surface, negative inside."""
    x, y, z = point
    x0, y0, z0, x1, y1, z1 = box
    x = x0 - x if x0 - x > x - x1 else x - x1
    y = y0 - y if y0 - y > y - y1 else y - y1
    z = z0 - z if z0 - z > z - z1 else z - z1
    if x > 0.0 or y > 0.0 or z > 0.0:
        return hypot(x if x > 0.0 else 0.0, y if y > 0.0 else 0.0, z if z > 0.0 else 0.0)
    return x if x > y and x > z else y if y > z else z


def rect_box_distance(x: float, y: float, heading: float, own_box: Box, box: Box) -> float:
    """Signed distance from a robot-frame box, carried at this floor pose, to a floor-frame box.

    Overlap is measured along the floor only: a robot cannot leave a low box by rising.
    """
    u0, v0, own_low, u1, v1, own_high = own_box
    x0, y0, z0, x1, y1, z1 = box
    c, s = cos(heading), sin(heading)
    half_u, half_v, mid_u, mid_v = (u1 - u0) * 0.5, (v1 - v0) * 0.5, (u1 + u0) * 0.5, (v1 + v0) * 0.5
    x, y = x + c * mid_u - s * mid_v, y + s * mid_u + c * mid_v
    x0, y0 = (x0 if x0 > -_FAR_M else -_FAR_M) - x, (y0 if y0 > -_FAR_M else -_FAR_M) - y
    x1, y1 = (x1 if x1 < _FAR_M else _FAR_M) - x, (y1 if y1 < _FAR_M else _FAR_M) - y
    half_x, half_y, mid_x, mid_y = (x1 - x0) * 0.5, (y1 - y0) * 0.5, (x1 + x0) * 0.5, (y1 + y0) * 0.5
    abs_c, abs_s = abs(c), abs(s)
    gap = max(
        abs(mid_x) - half_x - abs_c * half_u - abs_s * half_v,
        abs(mid_y) - half_y - abs_s * half_u - abs_c * half_v,
        abs(c * mid_x + s * mid_y) - half_u - abs_c * half_x - abs_s * half_y,
        abs(c * mid_y - s * mid_x) - half_v - abs_s * half_x - abs_c * half_y,
    )
    if gap > 0.0:
        # Two rectangles that are apart are nearest at a corner of one of them.
        gap = float("inf")
        for u, v, corner_x, corner_y in (
            (half_u, half_v, x0, y0),
            (half_u, -half_v, x0, y1),
            (-half_u, half_v, x1, y0),
            (-half_u, -half_v, x1, y1),
        ):
            a, b = abs(c * u - s * v - mid_x) - half_x, abs(s * u + c * v - mid_y) - half_y
            if (distance := a if b <= 0.0 else b if a <= 0.0 else hypot(a, b)) < gap:
                gap = distance
            a, b = abs(c * corner_x + s * corner_y) - half_u, abs(c * corner_y - s * corner_x) - half_v
            if (distance := a if b <= 0.0 else b if a <= 0.0 else hypot(a, b)) < gap:
                gap = distance
    rise = z0 - own_high if z0 > own_high else own_low - z1
    return gap if rise <= 0.0 else hypot(gap, rise) if gap > 0.0 else rise
