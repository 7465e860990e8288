"""The MuJoCo world against published geometry, and the jobs it must be able to do."""

import math

import numpy as np
import pytest

from sim.rig import Box, Rig, Variation
from tests.sim.host import ARM_JOINTS, WHEELS, Host

GRIPPER = "left_arm_gripper"
PARKED = (2.0, 1.0, 0.0)
APPROACH = (
    (-14.4, -40.3, 51.2, -10.9, -87.2),
    (-14.0, 0.3, 37.6, -37.9, -87.2),
    (-13.9, 25.5, 1.2, -26.7, -87.2),
)
LIFTED = (-13.9, 11.2, -8.4, -2.8, -87.2)
LIMIT_FOR_15_N = 440
# Capsules that hold every vertex of the real links' meshes: end, end and radius in millimetres.
MESH_BOUNDS = {
    "base": ((18, -1, 13), (1, -4, 26), 59),
    "shoulder_pan": ((-28, 2, -36), (-18, 0, 26), 36),
    "shoulder_lift": ((-112, -8, 18), (-3, -2, 20), 36),
    "elbow_flex": ((-120, 0, 20), (0, -1, 20), 34),
    "wrist_flex": ((-1, -8, 16), (1, -45, 28), 35),
    "wrist_roll": ((-7, 0, -67), (-2, 0, -17), 38),
    "gripper": ((-17, -58, 24), (0, -1, 19), 27),
}


def left_arm(angles_deg):
    return {f"left_arm_{joint}": angle for joint, angle in zip(ARM_JOINTS, angles_deg, strict=True)}


def mesh_bounds(rig, side):
    for link, (a, b, radius) in MESH_BOUNDS.items():
        body = rig.world.data.body(f"{side}:base" if link == "base" else f"{side}_arm_{link}")
        ends = [body.xpos + body.xmat.reshape(3, 3) @ end / 1000 for end in (a, b)]
        yield body.id, np.linspace(*ends, 400), radius / 1000


@pytest.mark.parametrize("physics", [True, False])
@pytest.mark.parametrize(
    ("angles_deg", "expected_m"),
    [
        ((0, 0, 0, 0, 0), (0.3914, 0, 0.2265)),
        ((30, 0, 0, 0, 0), (0.3441, -0.1763, 0.2265)),
        ((0, -90, 90, 0, 0), (0.2508, 0, 0.1419)),
        ((0, 0, 0, 90, 0), (0.2242, 0, 0.0751)),
        ((-45, 30, -20, 40, 90), (0.2898, 0.2396, 0.0597)),
        ((60, -40, 50, -30, -120), (0.1753, -0.2231, 0.2608)),
    ],
)
def test_forward_kinematics(physics, angles_deg, expected_m):
    rig = Rig(physics=physics, start_pose=(1, 2, math.pi / 2), start_joints_deg=left_arm(angles_deg))
    arm, (x, y, z) = rig.truth()["arms"]["left"], expected_m
    assert arm["gripper_m"] == pytest.approx(expected_m, abs=1e-4)
    assert arm["gripper_floor_m"] == pytest.approx((1 - 0.133 - y, 2.065 + x, 0.76 + z), abs=1e-4)


def test_link_shapes_lie_inside_the_bounds_of_the_real_meshes():
    rig = Rig()
    model, data = rig.world.model, rig.world.data
    for body, axis, radius in mesh_bounds(rig, "left"):
        for geom in np.flatnonzero(model.geom_bodyid == body):
            reach = data.geom_xmat[geom].reshape(3, 3)[:, 2] * model.geom_size[geom, 1]
            for end in (data.geom_xpos[geom] + reach, data.geom_xpos[geom] - reach):
                assert np.linalg.norm(axis - end, axis=1).min() + model.geom_size[geom, 0] <= radius


@pytest.mark.parametrize("variation", [Variation(), Variation(mass=1.3, friction=0.7)])
def test_limp_arms_rest_inside_their_boxes_and_limits_and_clear_of_the_mast(variation):
    rig = Rig(variation=variation)
    rig.step(20)
    truth = rig.truth()
    mast = np.linspace((1.022, 1, 0.73), (1.022, 1, 1.168), 200)
    for side, sign in (("left", 1), ("right", -1)):
        x, y, z = truth["arms"][side]["gripper_m"]
        assert 0.07 < x < 0.43 and 0.02 < sign * y < 0.33 and 0.02 < z < 0.48
        for _, axis, radius in mesh_bounds(rig, side):
            assert np.linalg.norm(axis[:, None] - mast, axis=2).min() - radius - 0.06 > 0.01
    for motor, entry in rig.calibration().items():
        assert entry["range_min"] <= rig.servo(motor).register(56) <= entry["range_max"]
    assert max(map(abs, truth["joints_dps"].values())) < 0.01


def test_odometry_and_rolling_resistance():
    host = Host(rig := Rig())
    host.drive(2000, 2000, 5)
    drag_n = 0
    for _ in range(100):
        rig.step(0.01)
        drag_n += sum(abs(rig.servo(wheel).shaft.torque_nm) for wheel in WHEELS) / 0.05 / 100
    host.drive(0, 0, 1)
    rolled_m = rig.servo(WHEELS[1]).shaft.angle_rad * 0.05
    assert 2 < drag_n < 4
    assert rig.truth()["base"]["x"] - 1 == pytest.approx(rolled_m, rel=0.005)
    host.drive(-1000, 1000, 4.6)
    host.drive(0, 0, 1)
    turned_rad = (rig.servo(WHEELS[1]).shaft.angle_rad * 0.05 - rolled_m) / 0.225
    assert turned_rad > 1.5
    assert rig.truth()["base"]["heading"] == pytest.approx(turned_rad, abs=math.radians(0.5))


@pytest.mark.parametrize(("limit", "low_n", "high_n"), [(300, 30, 38), (700, 65, 85)])
def test_the_base_pushes_as_hard_as_its_torque_limit_allows(limit, low_n, high_n):
    host = Host(rig := Rig(boxes=[Box("kerb", ((1.25, 1.4), (0.5, 1.5), (0, 0.08)))]))
    for wheel in WHEELS:
        host.write(wheel, 48, limit)
    host.drive(600, 600, 4)
    assert low_n < rig.truth()["base"]["contact_n"] < high_n
    assert rig.peak_contact_n()["base"] > low_n
    assert rig.peak_contact_n()["base"] == 0


def test_wheel_faults():
    for kind, args in (("slippery_floor", {"friction": 0}), ("lift_wheel", {"motor": WHEELS[0]})):
        host = Host(rig := Rig())
        rig.inject(kind, **args)
        host.drive(1000, 0, 1)
        assert host.read(WHEELS[0], 58) == -1000
        assert abs(rig.truth()["base"]["heading"]) < 0.02
        rig.clear()
        rig.step(1)
        assert rig.truth()["base"]["heading"] < -0.1
    rig.inject("block", motor=WHEELS[0])
    rig.step(1)
    assert host.read(WHEELS[0], 58) == 0


@pytest.mark.parametrize("robot", ["xlerobot", "so101-dual"])
def test_an_arm_sags_under_a_push_and_presses_on_the_counter(robot):
    host = Host(rig := Rig(robot, start_pose=PARKED, start_joints_deg=left_arm((15, *LIFTED[1:]))))
    host.move_arm((15, *LIFTED[1:]), 0.1)
    height_m = rig.truth()["arms"]["left"]["gripper_m"][2]
    rig.inject("push", arm="left", force_n=(0, 0, -2))
    rig.step(1)
    assert 0.005 < height_m - rig.truth()["arms"]["left"]["gripper_m"][2] < 0.016
    rig.clear()
    assert rig.peak_contact_n()["left"] == 0
    host.move_arm((15, 35, -8.4, -2.8, -87.2))
    arms = rig.truth()["arms"]
    assert arms["left"]["contact_n"] > 2 and arms["right"]["contact_n"] == 0


def test_penetration_of_a_ghost_box():
    ahead = ((0.1755, 0.5), (-1, 1), (0, 0.2))
    rig = Rig(
        start_pose=(1, 1, math.pi), start_joints_deg=left_arm((0,) * 5), boxes=[Box("zone", ahead, False)]
    )
    assert rig.penetration_m(ahead, "robot") == pytest.approx(0.02, abs=1e-4)
    assert rig.penetration_m(ahead, "floor") == rig.penetration_m(ahead, "robot", ["left"]) == 0
    beyond_wrist = ((0.4, 1), (-1, 1), (0, 2))
    assert rig.penetration_m(beyond_wrist, "robot", ["left"]) == pytest.approx(0.0615, abs=0.002)


def grasp_and_lift(limit, variation=None, park_error_m=0.0):
    host = Host(Rig(start_pose=(2 + park_error_m, 1, 0), variation=variation))
    host.write(GRIPPER, 42, host.ticks(GRIPPER, 60))
    for waypoint in APPROACH:
        host.move_arm(waypoint)
    host.write(GRIPPER, 48, limit)
    host.write(GRIPPER, 46, 500)
    host.write(GRIPPER, 42, host.ticks(GRIPPER, -10))
    host.rig.step(2)
    host.move_arm(LIFTED)
    return host


@pytest.mark.parametrize(
    ("variation", "park_error_m"),
    [(None, 0), (None, -0.008), (None, 0.012), (Variation(mass=1.3, friction=0.7), 0)],
)
def test_friction_holds_the_cup_through_a_minute_of_hard_driving(variation, park_error_m):
    host = grasp_and_lift(LIMIT_FOR_15_N, variation, park_error_m)
    host.drive(-2000, -2000, 3)
    before = host.rig.truth()
    for _ in range(10):
        host.drive(-2000, 2900, 3)
        host.drive(2000, -2900, 3)
    after = host.rig.truth()
    assert host.rig.world.model.neq == 0
    # The jaw follows a cup that shifts, and its gears then keep what it has gained.
    assert 13.5 < after["arms"]["left"]["grip_force_n"] < 18.5
    assert after["cup"]["position_m"][2] == pytest.approx(before["cup"]["position_m"][2], abs=0.001)
    assert after["joints_deg"][GRIPPER] == pytest.approx(before["joints_deg"][GRIPPER], abs=0.62)


def test_the_gears_keep_a_light_grip_without_duty_and_a_small_opening_drops_the_cup():
    host = grasp_and_lift(LIMIT_FOR_15_N)
    host.drive(-2000, -2000, 2)
    assert host.rig.truth()["cup"]["held"]
    host.write(GRIPPER, 48, 5)
    host.rig.step(2)
    assert 1 < host.rig.truth()["arms"]["left"]["grip_force_n"] < 5
    host.write(GRIPPER, 48, 100)
    host.write(GRIPPER, 42, host.read(GRIPPER, 56) + 15)
    host.rig.step(2)
    assert host.rig.truth()["cup"]["position_m"][2] < 0.1


def test_the_cup_is_carried_to_the_table_and_set_down():
    host = grasp_and_lift(LIMIT_FOR_15_N)
    for left, right, seconds in ((-1000, 1000, 4.62), (2600, 2600, 5.01)):
        host.drive(left, right, seconds)
        host.drive(0, 0, 1)
    base = host.rig.truth()["base"]
    assert (base["x"], base["y"], base["heading"]) == pytest.approx((2, 2, math.pi / 2), abs=0.01)
    host.move_arm((-13.9, 33.0, 5.0, -42.0, -87.2))
    host.write(GRIPPER, 42, host.ticks(GRIPPER, 60))
    host.rig.step(2)
    cup = host.rig.truth()["cup"]
    assert cup["position_m"][2] == pytest.approx(0.85, abs=0.001)
    assert cup["tilt_deg"] < 1 and not cup["held"]
    assert host.rig.peak_contact_n() == {"left": 0, "right": 0, "base": 0}
