"""The flat planar code against a generic chain of matrices, written straight from the URDF's numbers."""

import math
import random
import subprocess
import sys

import numpy as np
import pytest

from robotd.body import kinematics as k

PI = math.pi
ORIGINS = [  # xyz, rpy; the last is the jaw
    ((0.0388353, 0, 0.0624), (PI, 0, -PI)),
    ((-0.0303992, -0.0182778, -0.0542), (-PI / 2, -PI / 2, 0)),
    ((-0.11257, -0.028, 0), (0, 0, PI / 2)),
    ((-0.1349, 0.0052, 0), (0, 0, -PI / 2)),
    ((0, -0.0611, 0.0181), (PI / 2, 0.0486795, PI)),
    ((0.0202, 0.0188, -0.0234), (PI / 2, 0, 0)),
]
TIP = (-0.0079, -0.000218, -0.0981274)
CAPSULES_MM = [
    ((-28, 2, -36), (-18, 0, 26), 36),
    ((-112, -8, 18), (-3, -2, 20), 36),
    ((-120, 0, 20), (0, -1, 20), 34),
    ((-1, -8, 16), (1, -45, 28), 35),
    ((-7, 0, -67), (-2, 0, -17), 38),
    ((-17, -58, 24), (0, -1, 19), 27),
]
MASSES = [
    (0.100, (-0.0307604, -0.0000167, -0.0252713)),
    (0.103, (-0.0898471, -0.0083822, 0.0184089)),
    (0.104, (-0.0980701, 0.0032438, 0.0182831)),
    (0.079, (-0.0001033, -0.0386143, 0.0281156)),
    (0.087, (0.0002136, 0.0002451, -0.025187)),
    (0.012, (-0.001575, -0.0300244, 0.0192755)),
]


def turn(axis, angle):
    matrix = np.eye(4)
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix[i, i] = matrix[j, j] = math.cos(angle)
    matrix[j, i], matrix[i, j] = math.sin(angle), -math.sin(angle)
    return matrix


def placed(xyz, rpy):
    matrix = turn(2, rpy[2]) @ turn(1, rpy[1]) @ turn(0, rpy[0])
    matrix[:3, 3] = xyz
    return matrix


def frames(q, mount=(0, 0, 0), yaw=0):
    chain = [placed(mount, (0, 0, yaw))]
    for origin, angle in zip(ORIGINS, q, strict=True):
        chain.append(chain[-1] @ placed(*origin) @ turn(2, angle))
    return chain[1:]


def at(frame, point, scale=1):
    return (frame @ [*(scale * p for p in point), 1])[:3]


def poses(count, limits=k.JOINT_LIMITS_RAD):
    rng = random.Random(1)
    return [[rng.uniform(*ends) for ends in limits] for _ in range(count)]


def nudged(q, joint, step):
    return [angle + step * (index == joint) for index, angle in enumerate(q)]


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        ((0, 0, 0, 0, 0), (0.3914, 0, 0.2265)),
        ((30, 0, 0, 0, 0), (0.3441, -0.1763, 0.2265)),
        ((0, -90, 90, 0, 0), (0.2508, 0, 0.1419)),
        ((0, 0, 0, 90, 0), (0.2242, 0, 0.0751)),
        ((-45, 30, -20, 40, 90), (0.2898, 0.2396, 0.0597)),
        ((60, -40, 50, -30, -120), (0.1753, -0.2231, 0.2608)),
    ],
)
def test_tip_is_within_a_tenth_of_a_millimetre_of_the_urdf(degrees, expected):
    assert math.dist(k.tip([math.radians(d) for d in degrees]), expected) < 1e-4


def test_tip_and_pitch_match_the_matrix_chain():
    for q in poses(200):
        hand = frames(q)[4]
        assert k.tip(q) == pytest.approx(at(hand, TIP), abs=1e-9)
        assert math.sin(k.pitch(q)) == pytest.approx(hand[2, 2], abs=1e-9)  # Fingers run along its -z.
        assert abs(k.pitch(q)) <= PI


def test_capsules_match_the_matrix_chain_on_any_mount():
    rng = random.Random(2)
    for q in poses(200):
        mount, yaw = tuple(rng.uniform(-1, 1) for _ in range(3)), rng.uniform(-PI, PI)
        links = [placed(mount, (0, 0, yaw)), *frames(q, mount, yaw)]
        shapes = [((18, -1, 13), (1, -4, 26), 59), *CAPSULES_MM]
        found = [k.base_capsule(mount, yaw), *k.capsules(q, mount, yaw)]
        for capsule, link, (a, b, radius) in zip(found, links, shapes, strict=True):
            assert capsule == pytest.approx((*at(link, a, 1e-3), *at(link, b, 1e-3), radius / 1000), abs=1e-9)
    assert len(k.REACH_M) == len(CAPSULES_MM)


def test_gravity_is_the_slope_of_potential_energy_and_the_jacobian_that_of_the_tip():
    def energy(q):
        return sum(9.80665 * m * at(link, com)[2] for link, (m, com) in zip(frames(q), MASSES, strict=True))

    for q in poses(40):
        gravity, jacobian = k.statics(q)
        for joint in range(5):
            up, down = nudged(q, joint, 1e-6), nudged(q, joint, -1e-6)
            assert jacobian[joint] == pytest.approx(np.subtract(k.tip(up), k.tip(down)) / 2e-6, abs=1e-8)
            assert gravity[joint] == pytest.approx((energy(up) - energy(down)) / 2e-6, abs=0.006)
            up[5] = down[5] = 0  # Where the model takes the jaw to be.
            assert gravity[joint] == pytest.approx((energy(up) - energy(down)) / 2e-6, abs=1e-5)


def test_reach_bounds_every_points_motion_and_is_not_slack():
    def points(q):
        return [(c[:3], c[3:6]) for c in k.capsules(q, (0, 0, 0), 0)] + [(k.tip(q),)]

    seen = np.zeros((7, 6))
    for q in poses(1500, [(-PI, PI)] * 6):
        before = points(q)
        for joint in range(6):
            for link, ends in enumerate(points(nudged(q, joint, 1e-4))):
                seen[link, joint] = max(seen[link, joint], *map(math.dist, ends, before[link]))
    seen /= 1e-4
    bounds = np.array([*k.REACH_M, k.TIP_REACH_M])
    assert (seen <= bounds + 1e-9).all()
    assert (seen >= 0.9 * bounds).all()


def test_what_the_control_process_imports_stays_light():
    modules = ["calibration", "description", "geometry", "kinematics", "wheels"]
    code = "".join(f"import robotd.body.{name}\n" for name in modules)
    code += "import robotd.envelope.grant, sys\nprint(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "tomllib", "difflib", "robotd.common.files"} & set(loaded.split())
