"""Simulated robots start as real ones are found."""

import math
import statistics

import pytest

from robotd.body.description_file import load_description
from sim.errors import SimError
from sim.found import AS_DRAWN, EXACT, Found
from sim.geometry import ARM
from sim.layouts import LAYOUTS
from sim.rig import Rig
from sim.servo import registers as reg

JOINTS = [link.joint for link in ARM]


def joints(found, robot="so101"):
    return {joint.name: joint for joint in found.layout(robot).joints}


def swept_deg(joint):
    low, high = joint.range_ticks
    return (high - low) * 360 / 4095


def test_sweeps_have_the_medians_of_real_ones_and_differ_by_seed():
    arms = [joints(Found(seed)) for seed in range(30)]
    real = {"shoulder_pan": 238, "shoulder_lift": 208, "elbow_flex": 194, "wrist_flex": 206, "gripper": 130}
    for name, median_deg in real.items():
        spans = [swept_deg(arm[name]) for arm in arms]
        assert statistics.median(spans) == pytest.approx(median_deg, abs=2)
        assert max(spans) - min(spans) > 4
    assert {arm["wrist_roll"].range_ticks for arm in arms} == {(0, 4095)}
    assert 334 <= swept_deg(joints(Found(swept_rolls=True))["wrist_roll"]) <= 341.1
    assert Found(3).layout("xlerobot") == Found(3).layout("xlerobot")


def test_even_a_good_sweep_leaves_zeros_off_and_the_head_by_twenty_degrees():
    robots = [joints(Found(seed), "xlerobot") for seed in range(20)]
    errors = [abs(robot[f"left_arm_{name}"].zero_error_deg) for robot in robots for name in JOINTS[:4]]
    assert 1.5 < max(errors) < 2.6
    assert 5 < max(abs(robot["left_arm_wrist_roll"].zero_error_deg) for robot in robots) < 9.1
    assert robots[0]["head_motor_2"].zero_error_deg == pytest.approx(-19.8, abs=0.1)


def test_zeros_are_off_by_up_to_what_is_asked_and_an_arm_rests_inside_its_sweep():
    arms = [joints(Found(seed, zeros_off_deg=25)) for seed in range(30)]
    for name in JOINTS[:5]:
        assert 20 < max(abs(arm[name].zero_error_deg) for arm in arms) < 27.6
        for joint in (arm[name] for arm in arms):
            assert joint.range_ticks[0] - 1 <= joint.ticks(joint.rest_deg) <= joint.range_ticks[1] + 1


@pytest.mark.parametrize("found", [EXACT, AS_DRAWN])
def test_lerobots_degrees_can_be_the_true_ones(found):
    layout = found.layout("xlerobot")
    assert layout.measured_zeros() == layout.zeros()
    for joint in layout.joints:
        assert joint.name.endswith("gripper") or joint.zero_error_deg == pytest.approx(0, abs=1e-9)


def test_the_rig_tells_the_true_zero_that_its_servos_read():
    found = Found(4, zeros_off_deg=25, seam=["elbow_flex"], long_grippers=["gripper"], residual_deg=0.5)
    rig = Rig("so101", physics=False, found=found, start_joints_deg=dict.fromkeys(JOINTS, 0))
    measured, told = rig.layout.measured_zeros(), rig.truth()["servos"]
    for name, zero in rig.layout.zeros().items():
        assert rig.servo(name).register(reg.POSITION) == pytest.approx(zero, abs=0.51)
        assert told[name]["zero_tick"] == pytest.approx(zero)
        assert 0 < abs(measured[name] - zero) <= math.radians(0.5) * rig.joint(name).ticks_per_rad


def test_faults_on_request():
    found = Found(swept_deg={"shoulder_pan": (-30, 60)}, seam=["shoulder_lift"], long_grippers=["gripper"])
    arm = joints(found)
    pan, lift = arm["shoulder_pan"], arm["shoulder_lift"]
    assert (swept_deg(pan), pan.zero_error_deg) == pytest.approx((90, -15), abs=0.1)
    assert lift.range_ticks == (0, 4095)
    assert len({lift.ticks(math.degrees(stop)) // 4096 for stop in lift.stops_rad}) == 2
    assert swept_deg(arm["gripper"]) == pytest.approx(290, abs=0.1)
    assert arm["elbow_flex"] == joints(Found())["elbow_flex"]


@pytest.mark.parametrize(
    "fields",
    [
        {"zeros_off_deg": 26},
        {"seam": ["base_left_wheel"]},
        {"long_grippers": ["left_arm_wrist_roll"]},
        {"swept_deg": {"head_motor_1": [30, -30]}},
        {"swept_deg": {"head_motor_1": 30}},
        {"exact": True, "zeros_off_deg": 5},
        {"mount_yaw_deg": {"third": 90}},
        {"track_m": 300},
        {"colour": "red"},
    ],
)
def test_a_robot_that_cannot_be_is_refused(fields):
    with pytest.raises(SimError):
        Found.from_json(fields).layout("xlerobot")


@pytest.mark.parametrize(("seed", "robot"), list(enumerate(LAYOUTS)))
def test_a_limp_arm_stays_at_rest_with_its_gripper_down(seed, robot):
    rig = Rig(robot, found=Found(seed))
    rig.step(0.3)
    truth = rig.truth()
    for arm in rig.layout.arms:
        lift, elbow, wrist = (truth["joints_deg"][arm.prefix + name] for name in JOINTS[1:4])
        assert (lift, elbow) == pytest.approx((-104, 97), abs=5) and 49 < wrist < 80
        assert truth["arms"][arm.name]["self_contact_n"] < 3 and truth["arms"][arm.name]["contact_n"] < 3
    assert max(map(abs, truth["joints_dps"].values())) < 10 and truth["base"]["tilt_deg"] < 0.5


@pytest.mark.parametrize("robot", LAYOUTS)
def test_cameras_have_the_names_that_the_daemon_gives_their_limbs(robot):
    body, model = load_description(robot), Rig(robot).world.model
    names = {model.camera(index).name for index in range(model.ncam)}
    assert names == {*body.arms, *(["head"] if body.head else [])}
