"""A real arm rests with its fingers on the table, past its drawings' range, and works down on that table."""

import math

import pytest

from robotd.body import inverse, kinematics, so101
from robotd.body.calibration import to_degrees
from robotd.envelope.bounds import Envelope, World
from robotd.envelope.messages import Pose
from robotd.envelope.ready import ready_grant
from sim.found import EXACT, Found
from sim.harness.gauges import steady
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream

JOINTS = so101.JOINTS[:5]
TABLETOP = ready_grant("tabletop")


def enabled(name="so101", **options):
    robot = Lockstep(name, **options)
    assert robot.enable().outcome == "reached"
    return robot


def degrees(robot, q=None):
    """LeRobot's, of this pose or of the present one."""
    arm = robot.snapshot().arms["left"]
    return dict(zip(JOINTS, to_degrees((q or arm.joints_rad)[:5], arm.offsets_rad), strict=True))


def reaching(x, z, pitch_deg):
    limits, pitch = kinematics.JOINT_LIMITS_RAD, math.radians(pitch_deg)
    return inverse.solve(x, 0, z, seed=(0, 0, 0, 1, 0), limits=limits, pitch_rad=pitch, roll_rad=-1.52)


def breaches(robot, q):
    return Envelope(robot.robot, TABLETOP).arm_breaches("left", (*q[:5], 0.0), World({}, Pose()), "test")


def streamed(robot, pose_deg, seconds):
    limits = []
    for _ in range(round(seconds / 0.05)):
        action = {f"{joint}.pos": angle for joint, angle in pose_deg.items()}
        limits += stream(robot, action, TABLETOP).limits.values()
        robot.run(0.04)
    return limits


@pytest.mark.parametrize("zeros", [True, False], ids=["calibrated", "only swept"])
@pytest.mark.parametrize("name", ["so101", "xlerobot", "xlerobot-0.4", "lekiwi"])
def test_an_arm_at_rest_breaks_no_bound_of_the_tabletop_grant(name, zeros):
    robot = Lockstep(name, physics=False, found=Found(), zeros=zeros)
    for seed in range(10):
        arm = Found(seed).layout(name).joints[:5]
        assert not breaches(robot, [math.radians(joint.rest_deg) for joint in arm])


def test_a_joint_may_go_wherever_it_was_swept_but_an_unswept_roll_only_as_drawn():
    robot = Lockstep("so101", physics=False, found=EXACT)
    for name in JOINTS[:4]:
        assert robot.robot.limits_rad(name) == pytest.approx(robot.rig.joint(name).stops_rad, abs=0.002)
    assert robot.robot.limits_rad("shoulder_lift")[0] < math.radians(-101.5)
    assert robot.robot.limits_rad("wrist_roll") == pytest.approx(kinematics.JOINT_LIMITS_RAD[4], abs=0.002)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "seed", "zeros"), [("so101", 0, True), ("so101", 1, False), ("xlerobot", 2, True)]
)
def test_an_arm_at_rest_is_enabled_moves_out_and_goes_back(name, seed, zeros):
    robot = enabled(name, found=Found(seed), zeros=zeros)
    rest, truly = degrees(robot), robot.rig.truth()["joints_deg"]
    assert robot.do("arm_to_point", "left", 0.25, 0.1, 0.15, grant=TABLETOP).outcome == "reached"
    result = robot.do("arm_to_joints", "left", rest, grant=TABLETOP)
    assert result.outcome == "reached", result
    assert robot.rig.truth()["joints_deg"] == pytest.approx(truly, abs=2.5)
    assert max(robot.rig.peak_contact_n().values()) < TABLETOP.arms["left"].max_force_n


def test_only_calibrated_fingers_may_touch_the_table_and_no_other_link():
    calibrated, swept = (Lockstep("so101", physics=False, found=Found(), zeros=it) for it in (True, False))
    for pitch_deg in (40, 60, 90):
        assert not breaches(calibrated, reaching(0.25, -0.003, pitch_deg))
        assert "body:table" in breaches(calibrated, reaching(0.25, -0.02, pitch_deg))
        assert "body:table" in breaches(swept, reaching(0.25, 0.015, pitch_deg))
        assert not breaches(swept, reaching(0.25, 0.06, pitch_deg))
    assert "body:table" in breaches(calibrated, reaching(0.4, 0.02, 0))  # the palm and the wrist
    assert swept.enable().outcome == "reached"
    assert "robotd calibrate arm" in swept.do("arm_to_point", "left", 0.25, 0, 0.01).detail
    doubtful = Lockstep("so101", physics=False, found=Found(residual_deg=5))
    assert "body:table" in breaches(doubtful, reaching(0.25, 0.0, 60))


def test_fingers_may_not_touch_the_cart_except_at_rest():
    robot = Lockstep("xlerobot", physics=False, found=EXACT, extra='[body]\nmount = "rear"\n')
    assert not breaches(robot, [math.radians(angle) for angle in (0, -104, 97, 66, 0)])
    assert "body:cart" in breaches(robot, reaching(0.25, 0.01, 60))


@pytest.mark.heavy
@pytest.mark.parametrize(("x", "pitch_deg"), [(0.18, 85), (0.25, 60), (0.3, 40), (0.35, 30)])
def test_a_stream_brings_the_fingers_down_on_the_table_under_the_force_limit(x, pitch_deg):
    above = dict(zip(JOINTS, map(math.degrees, reaching(x, 0.06, pitch_deg)), strict=True))
    robot = enabled(found=Found(), start_joints_deg=above)
    forces = []
    robot.watchers.append(lambda *_: forces.append(robot.rig.world.truth()["arms"]["arm"]["contact_n"]))
    assert "collision.body" not in streamed(robot, degrees(robot, reaching(x, 0.0, pitch_deg)), 1.5)
    assert robot.rig.truth()["arms"]["arm"]["gripper_m"][2] < 0.012
    streamed(robot, degrees(robot, reaching(x, -0.035, pitch_deg)), 2.5)
    limit_n, period_s = TABLETOP.arms["left"].max_force_n, robot.robot.period_s
    print(f"Steady force {steady(forces, period_s):.1f} N, and {max(forces):.1f} N at the peak.")
    # Once it has given way, its gears may hold it a hair above the table.
    assert max(forces) > 1 and steady(forces, period_s) < limit_n
    assert robot.rig.truth()["arms"]["arm"]["gripper_m"][2] < 0.012
    # Fingers that stick and slip strike as any impact does, for a moment before the arm gives way.
    assert sum(force_n > limit_n for force_n in forces) * period_s <= 0.1
    model, data = robot.rig.world.model, robot.rig.world.data
    on_table = [pair for pair in data.contact.geom.tolist() if model.geom("bench").id in pair]
    links = {model.body(model.geom_bodyid[geom]).name for pair in on_table for geom in pair}
    assert links <= {"room", "wrist_roll", "gripper"}
