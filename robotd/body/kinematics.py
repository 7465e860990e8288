"""The SO-101 arm: where its gripper and links are, and what its own weight asks of each joint.

Angles are radians. A pose `q` holds the five joints of `so101.JOINTS`, then the jaw. The arm's frame is its
base link's: x forward, y left, z up. Positive pan turns right; the next three joints pitch down.

Those three joints share one axis direction, so the arm lies in a vertical plane that pan turns. A point is
(u, v, z): out along that plane, to its left, and up. Offsets within a link are (forward, up) at zero pitch.
Figures are from TheRobotStudio's so101_new_calib.urdf; capsules were fitted around its meshes, and hold no
cable or camera. The code is flat and scalar because it runs on every tick.
"""

from collections.abc import Sequence
from math import cos, hypot, remainder, sin, tau

from robotd.body import so101
from robotd.body.description import Vec3
from robotd.body.geometry import Capsule

JOINT_LIMITS_RAD = (
    (-1.91986, 1.91986),
    (-1.74533, 1.74533),
    (-1.69, 1.69),
    (-1.65806, 1.65806),
    (-2.74385, 2.84121),
    (-0.174533, 1.74533),
)
JAW_LEVER_M = 0.0785  # From the jaw's hinge to the middle of its pad, measured on the mesh.

_PAN_X, _LIFT_U, _LIFT_Z = so101.PAN_X, so101.LIFT_U, so101.LIFT_Z
_UPPER_F, _UPPER_N = so101.UPPER_ARM
_FORE_F, _FORE_N = so101.FOREARM
_ROLL_F, _ROLL_V, _ROLL_ZERO = so101.ROLL_F, so101.ROLL_V, so101.ROLL_ZERO_RAD
_TIP_F, _TIP_X, _TIP_Y = so101.TIP_F, so101.TIP_X, so101.TIP_Y

# Capsule ends as (forward, left, up) from the link's own joint, left being from the arm's plane.
_SHOULDER = (0.028, 0.002, 0.0984), (0.018, 0.0, 0.0364)  # Up is from the base here.
_UPPER = (0.008, -0.0002778, 0.112), (0.002, 0.0017222, 0.003)
_FORE = (0.120, 0.0017222, 0.0), (0.0, 0.0017222, -0.001)
_WRIST = (0.008, -0.0022778, 0.001), (0.045, 0.0097222, -0.001)
# These turn with roll: (forward from wrist_flex, x of the roll link), with y zero.
_HAND = (_ROLL_F + 0.067, -0.007), (_ROLL_F + 0.017, -0.002)
_HINGE_F, _HINGE_X = so101.HINGE_F, so101.HINGE_X
# (x and y of the jaw link, y of the roll link)
_JAW = (-0.017, -0.058, -0.0052), (0.0, -0.001, -0.0002)

# Each link's weight in newtons and its centre of mass. The 12 g jaw is counted with the hand, as if at 0°.
_G = 9.80665
_UPPER_W, _UPPER_COM = 0.103 * _G, (0.0083822, 0.0898471)
_FORE_W, _FORE_COM = 0.104 * _G, (0.0980701, 0.0032438)
_WRIST_W, _WRIST_COM = 0.079 * _G, (0.0386143, 0.0001033)
_HAND_W, _HAND_COM = 0.099 * _G, (_ROLL_F + 0.0286096, 0.0024453, 0.0001578)  # forward, roll link x and y
# Weight times offset, for all that each pitch joint's link carries at a fixed place on it.
_OUTER_W = _WRIST_W + _HAND_W
_UPPER_WF = _UPPER_W * _UPPER_COM[0] + (_FORE_W + _OUTER_W) * _UPPER_F
_UPPER_WN = _UPPER_W * _UPPER_COM[1] + (_FORE_W + _OUTER_W) * _UPPER_N
_FORE_WF = _FORE_W * _FORE_COM[0] + _OUTER_W * _FORE_F
_FORE_WN = _FORE_W * _FORE_COM[1] + _OUTER_W * _FORE_N
_WRIST_WF = _WRIST_W * _WRIST_COM[0] + _HAND_W * _HAND_COM[0]
_WRIST_WN = _WRIST_W * _WRIST_COM[1]
_HAND_WX, _HAND_WY = _HAND_W * _HAND_COM[1], _HAND_W * _HAND_COM[2]


def tip(q: Sequence[float]) -> Vec3:
    """The gripper frame, which lies on the fixed finger's face, in the arm's frame."""
    a1 = q[1]
    a2 = a1 + q[2]
    a3 = a2 + q[3]
    roll = q[4] - _ROLL_ZERO
    c0, s0, c1, s1, c2, s2 = cos(q[0]), sin(q[0]), cos(a1), sin(a1), cos(a2), sin(a2)
    c3, s3, cr, sr = cos(a3), sin(a3), cos(roll), sin(roll)
    n = _TIP_X * cr - _TIP_Y * sr
    v = _ROLL_V + _TIP_X * sr + _TIP_Y * cr
    u = _LIFT_U + _UPPER_F * c1 + _UPPER_N * s1 + _FORE_F * c2 + _FORE_N * s2 + _TIP_F * c3 + n * s3
    z = _LIFT_Z + _UPPER_N * c1 - _UPPER_F * s1 + _FORE_N * c2 - _FORE_F * s2 + n * c3 - _TIP_F * s3
    return _PAN_X + u * c0 + v * s0, v * c0 - u * s0, z


def pitch(q: Sequence[float]) -> float:
    """How far the fingers point below level, within ±π."""
    return remainder(q[1] + q[2] + q[3], tau)


def gap_m(jaw_rad: float) -> float:
    """Between the pads."""
    return so101.HINGE_X - _TIP_X - so101.PAD_IN_M * cos(jaw_rad) + JAW_LEVER_M * sin(jaw_rad)


def base_capsule(mount_m: Vec3, mount_yaw_rad: float) -> Capsule:
    """The arm's fixed base, in the robot frame."""
    x, y, z = mount_m
    c, s = cos(mount_yaw_rad), sin(mount_yaw_rad)
    a = x + 0.018 * c + 0.001 * s, y + 0.018 * s - 0.001 * c, z + 0.013
    b = x + 0.001 * c + 0.004 * s, y + 0.001 * s - 0.004 * c, z + 0.026
    return (*a, *b, 0.059)


def capsules(
    q: Sequence[float], mount_m: Vec3, mount_yaw_rad: float, on_hand: Sequence[Capsule] = ()
) -> list[Capsule]:
    """The shoulder, upper arm, forearm, wrist, hand and jaw, then whatever is `on_hand`, in the robot frame.

    The hand's own coordinates are forward from wrist_flex, toward the jaw, and along the jaw's hinge.
    """
    x, y, z = mount_m
    x += _PAN_X * cos(mount_yaw_rad)
    y += _PAN_X * sin(mount_yaw_rad)
    c, s = cos(mount_yaw_rad - q[0]), sin(mount_yaw_rad - q[0])

    (ua, va, za), (ub, vb, zb) = _SHOULDER
    xa, ya, xb, yb = x + ua * c - va * s, y + ua * s + va * c, x + ub * c - vb * s, y + ub * s + vb * c
    links = [(xa, ya, z + za, xb, yb, z + zb, 0.036)]

    u, z, angle = _LIFT_U, z + _LIFT_Z, 0.0
    for joint, fa, va, na, fb, vb, nb, radius, f, n in _PITCHING:
        angle += q[joint]
        cp, sp = cos(angle), sin(angle)
        ua, ub = u + fa * cp + na * sp, u + fb * cp + nb * sp
        xa, ya, za = x + ua * c - va * s, y + ua * s + va * c, z + na * cp - fa * sp
        xb, yb, zb = x + ub * c - vb * s, y + ub * s + vb * c, z + nb * cp - fb * sp
        links.append((xa, ya, za, xb, yb, zb, radius))
        u += f * cp + n * sp
        z += n * cp - f * sp

    # The roll link's axes in the robot frame, from the point where the roll and wrist_flex axes cross.
    x, y = x + u * c - _ROLL_V * s, y + u * s + _ROLL_V * c
    cr, sr = cos(q[4] - _ROLL_ZERO), sin(q[4] - _ROLL_ZERO)
    fx, fy, fz = cp * c, cp * s, -sp
    xx, xy, xz = cr * sp * c - sr * s, cr * sp * s + sr * c, cr * cp
    yx, yy, yz = -sr * sp * c - cr * s, cr * c - sr * sp * s, -sr * cp

    (fa, pa), (fb, pb) = _HAND
    xa, ya, za = x + fa * fx + pa * xx, y + fa * fy + pa * xy, z + fa * fz + pa * xz
    xb, yb, zb = x + fb * fx + pb * xx, y + fb * fy + pb * xy, z + fb * fz + pb * xz
    links.append((xa, ya, za, xb, yb, zb, 0.038))

    cj, sj = cos(q[5]), sin(q[5])
    (ua, na, va), (ub, nb, vb) = _JAW
    fa, pa = _HINGE_F - ua * sj - na * cj, _HINGE_X + ua * cj - na * sj
    fb, pb = _HINGE_F - ub * sj - nb * cj, _HINGE_X + ub * cj - nb * sj
    xa, xb = x + fa * fx + pa * xx + va * yx, x + fb * fx + pb * xx + vb * yx
    ya, yb = y + fa * fy + pa * xy + va * yy, y + fb * fy + pb * xy + vb * yy
    za, zb = z + fa * fz + pa * xz + va * yz, z + fb * fz + pb * xz + vb * yz
    links.append((xa, ya, za, xb, yb, zb, 0.027))

    for fa, pa, va, fb, pb, vb, radius in on_hand:
        xa, xb = x + fa * fx + pa * xx + va * yx, x + fb * fx + pb * xx + vb * yx
        ya, yb = y + fa * fy + pa * xy + va * yy, y + fb * fy + pb * xy + vb * yy
        za, zb = z + fa * fz + pa * xz + va * yz, z + fb * fz + pb * xz + vb * yz
        links.append((xa, ya, za, xb, yb, zb, radius))
    return links


# For each pitching link: its joint, its capsule, and the step to the next joint.
_PITCHING = (
    (1, *_UPPER[0], *_UPPER[1], 0.036, _UPPER_F, _UPPER_N),
    (2, *_FORE[0], *_FORE[1], 0.034, _FORE_F, _FORE_N),
    (3, *_WRIST[0], *_WRIST[1], 0.035, 0.0, 0.0),
)


def statics(q: Sequence[float]) -> tuple[tuple[float, ...], tuple[Vec3, ...]]:
    """The N·m that each of the five joints must supply to hold the arm up, and d tip / d q for each.

    Torque is positive towards a greater angle, so an outstretched arm's is negative.
    """
    a1 = q[1]
    a2 = a1 + q[2]
    a3 = a2 + q[3]
    roll = q[4] - _ROLL_ZERO
    c0, s0, c1, s1, c2, s2 = cos(q[0]), sin(q[0]), cos(a1), sin(a1), cos(a2), sin(a2)
    c3, s3, cr, sr = cos(a3), sin(a3), cos(roll), sin(roll)

    flex = -_WRIST_WF * c3 - (_WRIST_WN + _HAND_WX * cr - _HAND_WY * sr) * s3
    elbow = flex - _FORE_WF * c2 - _FORE_WN * s2
    lift = elbow - _UPPER_WF * c1 - _UPPER_WN * s1
    gravity = 0.0, lift, elbow, flex, -(_HAND_WX * sr + _HAND_WY * cr) * c3

    # The tip as seen from wrist_flex, elbow_flex and shoulder_lift.
    n, side = _TIP_X * cr - _TIP_Y * sr, _TIP_X * sr + _TIP_Y * cr
    u3, z3 = _TIP_F * c3 + n * s3, n * c3 - _TIP_F * s3
    u2, z2 = u3 + _FORE_F * c2 + _FORE_N * s2, z3 + _FORE_N * c2 - _FORE_F * s2
    u1, z1 = u2 + _UPPER_F * c1 + _UPPER_N * s1, z2 + _UPPER_N * c1 - _UPPER_F * s1
    u, v = u1 + _LIFT_U, side + _ROLL_V
    return gravity, (
        (v * c0 - u * s0, -u * c0 - v * s0, 0.0),
        (z1 * c0, -z1 * s0, -u1),
        (z2 * c0, -z2 * s0, -u2),
        (z3 * c0, -z3 * s0, -u3),
        (n * s0 - side * s3 * c0, n * c0 + side * s3 * s0, -side * c3),
    )


def _reach(joint: int, in_plane: float, aside: float, roll: float, jaw: float) -> tuple[float, ...]:
    """Greatest distances from each joint's axis, for a point at most `in_plane` from pitch joint `joint`.

    `aside` bounds its distance from the arm's plane; `roll` and `jaw`, from those two axes.
    """
    steps = hypot(_UPPER_F, _UPPER_N), hypot(_FORE_F, _FORE_N)
    pitching = [in_plane + sum(steps[j - 1 : joint - 1]) if j <= joint else 0.0 for j in (1, 2, 3)]
    return hypot(_LIFT_U + pitching[0], aside), *pitching, roll, jaw


def rolling_reach(forward: float, off_axis: float, jaw: float = 0.0) -> tuple[float, ...]:
    """A row of `REACH_M` for a point on the hand or, if it swings `jaw` about the hinge, on the jaw."""
    return _reach(3, hypot(forward, off_axis) + jaw, off_axis + jaw + abs(_ROLL_V), off_axis + jaw, jaw)


def _greatest(ends: Sequence[tuple[float, ...]]) -> tuple[float, ...]:
    return tuple(max(pair) for pair in zip(*ends, strict=True))


# REACH_M[link][joint]: no point of that capsule's axis moves further per radian of that joint, in any pose.
REACH_M: tuple[tuple[float, ...], ...] = (
    _greatest([(hypot(u, v), 0.0, 0.0, 0.0, 0.0, 0.0) for u, v, _ in _SHOULDER]),
    *(
        _greatest([_reach(joint, hypot(f, n), v, 0.0, 0.0) for f, v, n in ends])
        for joint, ends in ((1, _UPPER), (2, _FORE), (3, _WRIST))
    ),
    _greatest([rolling_reach(f, abs(x)) for f, x in _HAND]),
    _greatest([rolling_reach(_HINGE_F, hypot(_HINGE_X, side), hypot(x, y)) for x, y, side in _JAW]),
)
TIP_REACH_M: tuple[float, ...] = rolling_reach(_TIP_F, hypot(_TIP_X, _TIP_Y))
