"""Motions in the physics room, judged by where the robot truly goes."""

import itertools
import math
from types import SimpleNamespace

import msgspec
import pytest

from robotd.body import kinematics
from robotd.envelope import messages as m
from robotd.envelope.route import BRAKING_MPS2
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.rig import Variation

VASE = {"name": "vase", "frame": "robot", "box_m": [[0.2, 0.36], [0.3, 0.52], [0.76, 1.2]]}
COT = {"name": "cot", "frame": "floor", "box_m": [[1.6, 2.1], [0.4, 1.6], [0.0, 0.7]]}


def enabled(robot="xlerobot", **options):
    lockstep = Lockstep(robot, **options)
    assert lockstep.enable().outcome == "reached"
    return lockstep


def gripper_m(robot, arm="left"):
    return robot.rig.truth()["arms"][arm]["gripper_m"]


def record(robot, read):
    values = []
    robot.watchers.append(lambda *_: values.append(read(robot.rig.truth())))
    return values


def stream(robot, seconds, vx=0.0, vy=0.0, omega=0.0, **named):
    results = []
    for _ in range(round(seconds / 0.1)):
        results.append(robot.wait(robot.start(m.DriveVelocity(vx, vy, omega), 0.25, **named)))
        robot.run(0.09)
    return results


@pytest.mark.parametrize("variation", [Variation(), Variation(variant="7.4V", mass=1.3, friction=1.3)])
def test_reached_means_the_gripper_is_truly_there(variation):
    robot = enabled(variation=variation)
    for point in ((0.25, 0.1, 0.15), (0.44, 0, 0.1), (0.2, -0.05, 0.35), (0.15, 0.25, 0.05)):
        assert robot.do("arm_to_point", "left", *point).outcome == "reached"
        assert math.dist(gripper_m(robot), point) < 0.006


@pytest.mark.parametrize("method", ["arm_to_point", "arm_to_joints"])
def test_the_gripper_keeps_to_the_granted_speed_and_moves_smoothly(method):
    robot = enabled(ceiling=capsule(arm_mps=0.1))
    robot.do("arm_to_point", "left", 0.3, -0.05, 0.2)
    places = record(robot, lambda truth: truth["arms"]["left"]["gripper_m"])
    asked = record(robot, lambda _: kinematics.tip(robot.state.arms["left"].reference))
    target = (0.25, 0.25, 0.1, None, None) if method == "arm_to_point" else ({"shoulder_pan": -60},)
    plan = robot.plan(method, "left", *target, 5.0)
    assert plan.clamped["speed"].applied == 0.1
    assert robot.wait(robot.start(plan.motion)).outcome == "reached"
    # The true gripper gets 0.32 m/s² more, for making up the gears' 3.2 mm of play in a tenth of a second.
    for path, most_mps2 in ((asked, 0.6), (places, 0.92)):
        speeds = [math.dist(a, b) / 0.1 for a, b in zip(path, path[10:], strict=False)]
        assert 0.08 < max(speeds) <= 0.105
        assert max(abs(b - a) for a, b in zip(speeds, speeds[10:], strict=False)) / 0.1 < most_mps2


def test_control_slows_a_path_whose_times_ask_for_more_than_the_grant():
    robot = enabled(ceiling=capsule(arm_mps=0.05))
    robot.do("arm_to_point", "left", 0.3, 0, 0.2)
    start = robot.state.arms["left"].reference
    places = record(robot, lambda truth: truth["arms"]["left"]["gripper_m"])
    path = m.ArmPath("left", (start, (start[0] - 0.5, *start[1:])), (0.0, 0.05))
    assert robot.wait(robot.start(path)).outcome == "reached"
    assert max(math.dist(a, b) / 0.2 for a, b in zip(places, places[20:], strict=False)) < 0.055


def test_arms_head_and_base_move_at_once():
    robot = enabled()
    moving = record(
        robot,
        lambda truth: (
            truth["base"]["speed_mps"] > 0.03
            and all(
                abs(truth["joints_dps"][name]) > 3
                for name in ("left_arm_elbow_flex", "right_arm_elbow_flex", "head_motor_1")
            )
        ),
    )
    began = [robot.begin("arm_to_point", arm, 0.35, 0, 0.15) for arm in ("left", "right")]
    began += [robot.begin("head_to", 60, 20), robot.begin("drive_to", 1.4, 1.0)]
    assert [robot.wait(one).outcome for one in began] == ["reached"] * 4
    assert sum(moving) > 20


def test_a_legal_end_does_not_excuse_a_path_through_a_keep_out():
    robot = enabled(ceiling=capsule(keep_out=[VASE], workspace_m=((-0.3, 0.5), (-0.4, 0.4), (0, 0.5))))
    robot.do("arm_to_point", "left", 0.3, 0, 0.2)
    start = robot.state.arms["left"].reference
    assert robot.do("arm_to_joints", "left", {"shoulder_pan": -100}).code == "grant.keep_out"

    depths = []
    robot.watchers.append(lambda *_: depths.append(robot.rig.penetration_m(VASE["box_m"], "robot")))
    unplanned = m.ArmPath("left", (start, (-1.7, *start[1:]), start), (0.0, 1.0, 2.0))
    result = robot.wait(robot.start(unplanned))
    assert (result.outcome, result.code) == ("killed", "grant.keep_out")
    assert robot.rig.truth()["joints_deg"]["left_arm_shoulder_pan"] < -10
    assert max(depths) == 0


def test_two_arms_sent_to_the_same_place_at_once_do_not_meet():
    robot = enabled()
    for arm in ("left", "right"):
        robot.do("arm_to_point", arm, 0.3, 0.1 if arm == "left" else -0.1, 0.2)
    touches = record(robot, lambda truth: truth["arms"]["left"]["self_contact_n"])
    began = [
        robot.begin("arm_to_point", "left", 0.3, -0.133, 0.2),
        robot.begin("arm_to_point", "right", 0.3, 0.133, 0.2),
    ]
    assert "collision.arm" in [robot.wait(one).code for one in began]
    assert max(touches) == 0


def test_outside_its_box_an_arm_may_only_creep_back():
    robot = enabled(ceiling=capsule(workspace_m=((0.25, 0.45), (-0.2, 0.2), (0.05, 0.3))))
    assert robot.do("arm_to_joints", "left", {"shoulder_pan": -60}).code == "grant.workspace"
    places = record(robot, lambda truth: truth["arms"]["left"]["gripper_m"])
    assert robot.do("arm_to_point", "left", 0.3, 0, 0.2).outcome == "reached"
    outside = [math.dist(a, b) / 0.2 for a, b in zip(places, places[20:], strict=False) if b[0] < 0.24]
    assert 0 < max(outside) < 0.065


@pytest.mark.parametrize(
    "motor", ["left_arm_shoulder_pan", "left_arm_elbow_flex", "left_arm_wrist_roll", "head_motor_1"]
)
def test_a_joint_that_stops_following_stalls_and_stops_pushing(motor):
    robot = enabled()
    robot.do("arm_to_point", "left", 0.3, 0, 0.2)
    before = robot.rig.truth()["servos"][motor]["duty"]
    robot.rig.inject("block", motor=motor)
    if motor.startswith("head"):
        result = robot.do("head_to", 60, 0)
    else:
        name = motor.removeprefix("left_arm_")
        result = robot.do("arm_to_joints", "left", {name: robot.rig.truth()["joints_deg"][motor] - 35})
    assert result.outcome == "stalled"
    robot.run(3)
    assert abs(robot.rig.truth()["servos"][motor]["duty"] - before) < 0.1
    assert robot.state.latch.state == "enabled"


def test_every_motion_ends_at_its_deadline_or_with_its_authority():
    robot = enabled()
    late = robot.start(robot.plan("drive_to", 2.0, 1.0).motion, timeout_s=1)
    expired = robot.start(robot.plan("arm_to_point", "left", 0.4, 0, 0.1).motion, expires_s=robot.now_s + 0.5)
    assert (robot.wait(late).outcome, robot.wait(expired).outcome) == ("timeout", "killed")
    robot.run(0.2)
    truth = robot.rig.truth()
    assert truth["base"]["x"] < 1.25 and truth["base"]["speed_mps"] < 0.002
    assert gripper_m(robot)[0] < 0.25


def test_a_command_from_before_a_stop_never_runs_after_it():
    robot = enabled(physics=False)
    epoch, grant = robot.state.latch.epoch, msgspec.msgpack.encode(robot.grant)
    robot.estop()
    robot.run(0.5)
    robot.reset()
    robot.enable()
    stale = robot.send(m.Start, epoch, "test", grant, m.DriveVelocity(0.1, 0, 0), robot.now_s + 1)
    assert robot.wait(stale).code == "state.changed"


@pytest.mark.parametrize(
    ("name", "physics"), [("xlerobot", True), ("xlerobot-omni", False), ("lekiwi", False)]
)
def test_each_base_drives_to_a_place_and_a_heading(name, physics):
    robot = enabled(name, physics=physics)
    for x, y, heading, reverse in ((1.5, 1.4, -2.0, False), (1.2, 1.9, None, True)):
        assert robot.do("drive_to", x, y, heading, 0.3, reverse).outcome == "reached"
        base = robot.rig.truth()["base"]
        assert math.dist((base["x"], base["y"]), (x, y)) < 0.02
        assert heading is None or abs(base["heading"] - heading) < 0.03


def test_odometry_follows_the_encoders_and_not_the_commands():
    robot = enabled()
    robot.rig.inject("torque", motor="base_right_wheel", torque_nm=2.5)
    robot.rig.inject("torque", motor="base_left_wheel", torque_nm=-2.5)
    robot.run(1.5)
    robot.rig.clear()
    robot.run(0.5)
    true_x = robot.rig.truth()["base"]["x"]
    assert abs(true_x - 1) > 0.01
    assert robot.state.pose.x == pytest.approx(true_x, abs=0.003)


@pytest.mark.parametrize("variation", [Variation(), Variation(variant="7.4V", mass=1.3, friction=1.3)])
def test_at_top_speed_the_base_keeps_its_course(variation):
    robot = enabled(variation=variation, start_pose=(0.5, 0.3, 0))
    stream(robot, 3, vx=5)
    base = robot.rig.truth()["base"]
    assert 0.1 < base["speed_mps"] <= 0.235
    assert abs(base["y"] - 0.3) < 0.003
    stream(robot, 3, vx=5, omega=5)  # a circle of 1 m, whatever the speed
    base = robot.rig.truth()["base"]
    assert base["vx"] / base["omega"] == pytest.approx(1, rel=0.1)


def test_a_stream_brakes_short_of_a_keep_out_and_of_the_floor_area():
    robot = enabled(ceiling=capsule(keep_out=[COT]), start_pose=(0.8, 1, 0))
    assert stream(robot, 5, vx=1)[-1].code == "grant.keep_out"
    assert robot.rig.truth()["base"]["x"] > 1.2
    assert robot.rig.penetration_m(COT["box_m"]) == 0
    assert stream(robot, 9, vx=-1)[-1].code == "grant.floor_area"
    assert 0 <= robot.rig.truth()["base"]["x"] < 0.08


def test_a_stream_lapses_however_long_it_asked_for():
    robot = enabled()
    stream(robot, 1, vx=0.2)
    robot.start(m.DriveVelocity(0.2, 0, 0), timeout_s=100)
    robot.run(0.7)
    assert robot.rig.truth()["base"]["speed_mps"] < 0.005


def test_the_base_slows_while_an_arm_is_out():
    robot = enabled(start_pose=(0.3, 1, 0))
    stream(robot, 1.5, vx=1)
    folded_mps = robot.rig.truth()["base"]["speed_mps"]
    robot.begin("arm_to_point", "right", 0.4, 0, 0.2)
    stream(robot, 3, vx=1)
    assert 0.05 < robot.rig.truth()["base"]["speed_mps"] < 0.85 * folded_mps


def test_a_blocked_wheel_stops_both():
    robot = enabled()
    drive = robot.begin("drive_to", 2.0, 1.0)
    robot.run(1.5)
    robot.rig.inject("block", motor="base_left_wheel")
    result = robot.wait(drive)
    assert (result.outcome, result.code) == ("stalled", "base.blocked")
    assert "base_left_wheel" in result.detail
    assert abs(robot.rig.truth()["base"]["heading"]) < 0.2


def test_wheels_that_slip_against_something_stall_and_lose_the_pose():
    robot = enabled(floor_friction=0.2, start_pose=(1.8, 1, 0))
    assert robot.do("drive_to", 3.0, 1.0).code == "base.slipping"  # the counter is in the way
    assert robot.do("drive_to", 1.0, 1.0).code == "pose.unknown"
    assert stream(robot, 0.1, vx=-1)[0].code == "pose.unknown"
    assert stream(robot, 1, vx=-1, operator=True)[-1].outcome == "accepted"
    assert 0.03 < robot.rig.truth()["base"]["speed_mps"] <= 0.055


def test_a_folded_arm_finds_its_way_into_a_small_box():
    robot = enabled(physics=False, ceiling=capsule(workspace_m=((0.2, 0.4), (0.05, 0.3), (0.05, 0.2))))
    for point in itertools.product((0.22, 0.3), (0.06, 0.25), (0.06, 0.19)):
        assert robot.plan("arm_to_point", "left", *point).motion.arm == "left"
    assert robot.do("arm_to_point", "left", 0.22, 0.25, 0.06).outcome == "reached"


@pytest.mark.parametrize(("axle_m", "reverse"), [*itertools.product((-0.1, 0.1), (False, True))])
def test_an_axle_off_the_centre_still_puts_the_centre_on_the_target(axle_m, reverse):
    robot = enabled(physics=False, extra=f"body.axle_x_m = {axle_m}")
    assert robot.do("drive_to", 1.4, 1.5, None, 0.3, reverse).outcome == "reached"
    assert math.dist((robot.state.pose.x, robot.state.pose.y), (1.4, 1.5)) < 0.015


@pytest.mark.parametrize("lost", [0, 2])
def test_braking_keeps_one_rate_and_makes_up_for_ticks_without_readings(lost, monkeypatch):
    robot = enabled()
    stream(robot, 2, vx=0.12)
    wheel, speeds = robot.state.servos["base_left_wheel"], []
    robot.watchers.append(lambda *_: speeds.append(wheel.goal_speed))
    a_tick = abs(wheel.goal_speed) / 0.12 * BRAKING_MPS2 * robot.robot.period_s
    robot.step()
    robot.wait(robot.start(m.DriveVelocity(0.01, 0, 0), 0.25))
    with monkeypatch.context() as patch:
        patch.setitem(robot.wires, "right", SimpleNamespace(exchange=lambda _: b""))
        robot.run(lost * robot.robot.period_s)
    robot.run(0.5)
    assert speeds[0] and not speeds[-1]
    worst = max(abs(new - old) for old, new in itertools.pairwise(speeds))
    assert worst == pytest.approx((1 + lost) * a_tick, abs=50)
