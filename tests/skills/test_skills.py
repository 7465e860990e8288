"""Every skill on the real daemon, judged by the simulator's truth, and through the typed client."""

import json
import math
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from robotd.client import (
    BadRequest,
    Client,
    Conflict,
    NoReading,
    NotAllowed,
    NotFound,
    NotReached,
    Unreachable,
)
from sim.harness.daemon import wait_for

pytestmark = pytest.mark.realtime

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


def lex_outcome(body):
    return "reached" if b'"reached"' in body else "timeout" if b'"timeout"' in body else "stalled"


def lex_number(body, key):
    return float(re.search(f'"{key}":([^,}}]*)', body.decode())[1])


def angle(daemon, motor):
    return daemon.sim.truth()["joints_deg"][motor]


def top_mps(daemon):
    """The local grant's speed, or less where an earlier test has left an arm out."""
    reaches = [math.hypot(*arm["gripper_m"][:2]) for arm in daemon.sim.truth()["arms"].values()]
    return pytest.approx(0.08 if max(reaches) > 0.16 else 0.1, abs=0.001)


def slow_turn(client, daemon, **options):
    """A turn of the head that lasts far longer than any test."""
    return client.move_head(-70 if angle(daemon, "head_motor_1") > 0 else 70, 0, speed=1, **options)


def await_busy(operator, busy):
    wait_for(f"busy to be {busy}", lambda: operator.state()["busy"] == busy)


@pytest.mark.parametrize(("name", "z"), [("move_arm", 0.15), ("move_to", 0.18), ("move_arm_ee", 0.21)])
def test_move_arm_as_a_lex_client_sends_it(daemon, web, name, z):
    answer = web.skill(name, "local", arm="left", x=0.25, y=0.1, z=z, rx=0, ry=0, rz=1.5)
    assert (lex_outcome(answer.body), set(answer.json)) == ("reached", {"outcome", "detail"})
    assert math.dist(daemon.sim.truth()["arms"]["left"]["gripper_m"], (0.25, 0.1, z)) < 0.01
    pose = web.skill("read_arm_pose").body
    assert [lex_number(pose, axis) for axis in "xyz"] == pytest.approx([0.25, 0.1, z], abs=0.01)


def test_pitch_roll_and_joints(daemon, operator):
    operator.move_arm(0.28, 0.1, 0.12, pitch=30, roll=-60).check()
    pose = operator.read_arm_pose()
    assert (pose.pitch, pose.roll) == pytest.approx((30, -60), abs=3)
    before = operator.read_joints().positions
    operator.move_arm_joints({"wrist_roll": -40}).check()
    assert angle(daemon, "left_arm_wrist_roll") == pytest.approx(-40, abs=2)
    assert operator.read_joints().positions[:4] == pytest.approx(before[:4], abs=1)


def test_readings_have_the_sidecars_shape(daemon, web):
    joints = web("POST", "/skill/read_joints", b"", "local").json
    assert joints["names"] == [f"left_{joint}" for joint in JOINTS]
    assert (len(joints["positions"]), len(joints["velocities"])) == (6, 6)
    truth = [angle(daemon, f"right_arm_{joint}") for joint in JOINTS[:5]]
    assert web.skill("read_joints", arm="right").json["positions"][:5] == pytest.approx(truth, abs=0.5)
    base = web.skill("read_base", "local")
    assert b'"error"' not in base.body
    assert base.body == json.dumps(base.json, separators=(",", ":")).encode()
    assert (base.json["ok"], set(base.json["wheel_temps_c"])) == (True, {"left", "right"})
    assert lex_number(base.body, "x") == pytest.approx(daemon.sim.truth()["base"]["x"], abs=0.02)
    grant = web.skill("read_grant").json
    assert (grant["ok"], grant["grippers"]) == (True, {"left": 15, "right": 15})
    assert set(grant["arms"]["left"]) == {"workspace_m", "max_velocity_mps", "max_force_n"}
    assert set(web.skill("observe").json) == {
        "ok",
        "state",
        "cause",
        "joints",
        "arms",
        "base",
        "head",
        "busy",
        "battery",
        "denied",
    }


def test_a_refusal_has_its_code_moves_nothing_and_never_reads_as_success(web, motion_on_the_wire):
    cases = [
        ("release_arm", "local", {}, "grant.skill"),
        ("read_arm_pose", "local", {}, "grant.skill"),
        ("move_arm", "local", {"x": 0.25, "y": 0.1, "z": 0.9}, "grant.workspace"),
        ("move_arm", "local", {"x": 0.46, "y": 0.34, "z": 0.49, "wait": False}, "arm.out_of_reach"),
        ("move_arm", "local", {"x": 0.25, "y": 0.1, "z": 0.2, "arm": "reached"}, "limb.unknown"),
        ("move_arm_joints", "operator", {"joints": {"elbow_flex": 400}}, "floor.joint_range"),
        ("set_gripper", "operator", {"position": 101}, "floor.joint_range"),
        ("move_head", "local", {"pan": 85, "tilt": 0}, "grant.head"),
        ("move_base", "local", {"x": 5, "y": 1}, "grant.floor_area"),
        ("move_base", "local", {"x": 3, "y": 1, "speed": 0.001}, "motion.too_long"),
        ("move_head", "local", {"pan": 60, "tilt": 0, "speed": 0.001, "wait": False}, "motion.too_long"),
        ("set_base_velocity", "local", {"vy": 0.1}, "base.no_sideways"),
    ]
    with motion_on_the_wire() as moved:
        for skill, who, arguments, code in cases:
            answer = web.skill(skill, who, **arguments)
            assert (answer.status, answer.json["outcome"], answer.json["code"]) == (200, "denied", code)
            assert (lex_outcome(answer.body), "job" in answer.json) == ("stalled", False)
    assert not moved
    absent = web.skill("read_joints", arm="found")
    assert (absent.json["ok"], absent.json["code"]) == (False, "limb.unknown")
    assert (b'"error"' in absent.body, b'"found"' in absent.body) == (True, False)


def test_the_gripper_skills(operator, local):
    def opening():
        return operator.read_joints().positions[5]

    operator.set_gripper(20).check()
    assert opening() == pytest.approx(20, abs=3)
    grasp = local.grasp_arm(99)
    clamp = grasp.clamped["force"]
    assert (grasp.grip, clamp.requested, clamp.applied) == ("missed", 99, 8)
    assert "from 99 to 8" in grasp.detail
    assert opening() < 3
    assert local.grasp_arm().check().clamped == {}, "the default force is not the caller's request"
    assert local.call("grasp", force=0)["outcome"] == "reached"
    assert opening() > 95
    operator.set_gripper(90).check()
    operator.release_arm().check()
    assert opening() > 95


def test_move_base_reports_a_clamp_only_of_a_speed_that_was_asked_for(daemon, local):
    start = local.read_base()
    assert local.move_base(start.x + 0.08, start.y).check().clamped == {}
    assert daemon.sim.truth()["base"]["x"] == pytest.approx(start.x + 0.08, abs=0.03)
    clamp = local.move_base(start.x, start.y, 0.15, speed=2, reverse=True).check().clamped["speed"]
    assert (clamp.requested, clamp.applied) == (2, top_mps(daemon))
    base = daemon.sim.truth()["base"]
    assert (base["x"], base["heading"]) == pytest.approx((start.x, 0.15), abs=0.05)


def test_a_streamed_velocity_is_clamped_held_against_others_and_lapses(daemon, operator, local):
    first = local.set_base_velocity(3, duration_s=4)
    assert first.outcome == "accepted"
    applied = {name: clamp.applied for name, clamp in first.clamped.items()}
    assert applied == {"vx": top_mps(daemon), "duration_s": 0.25}

    def speed():
        return daemon.sim.truth()["base"]["speed_mps"]

    wait_for("the base to roll", lambda: local.set_base_velocity(0.1) and speed() > 0.05)
    wait_for(
        "a refusal", lambda: operator.set_base_velocity(0.1) and local.move_base(1, 1).code == "limb.busy"
    )
    wait_for("the base to stop", lambda: speed() < 0.001)
    assert operator.health().state == "enabled"


def test_arms_head_and_base_move_at_once_and_stop_motion_ends_them_all(daemon, operator, local):
    started = [
        *(
            operator.move_arm(0.3, y, 0.3, arm=arm, speed=0.01, wait=False)
            for arm, y in (("left", 0.05), ("right", -0.05))
        ),
        slow_turn(operator, daemon, wait=False),
        operator.move_base(3, 1, speed=0.03, wait=False),
    ]
    jobs = [operator.job(result) for result in started]
    before = daemon.sim.truth()

    def all_have_moved():
        now = daemon.sim.truth()
        moved = [name for name, deg in now["joints_deg"].items() if abs(deg - before["joints_deg"][name]) > 1]
        rolling = any(abs(speed) > 0.01 for speed in now["wheels_mps"].values())
        return rolling and {name.partition("_")[0] for name in moved} == {"left", "right", "head"}

    wait_for("every limb to move", all_have_moved)
    assert local.stop_motion().outcome == "reached"
    assert [job.poll().outcome for job in jobs] == ["accepted"] * 4, "one caller ended another's motions"
    assert operator.stop_motion().outcome == "reached"
    assert {(job.wait(20).outcome, job.poll().code) for job in jobs} == {("killed", "motion.cancelled")}
    await_busy(operator, {})
    assert operator.health().state == "enabled"


def test_a_job_is_its_owners_and_the_operators(daemon, operator, local, web):
    job = local.job(slow_turn(local, daemon, wait=False))
    seen = web("GET", f"/jobs/{job.id}", who="local")
    assert (seen.json["skill"], seen.json["done"], lex_outcome(seen.body)) == ("move_head", False, "stalled")
    with pytest.raises(TimeoutError):
        job.wait(0)
    assert operator.job(job.id).cancel().code == job.cancel().code == "motion.cancelled"

    theirs = operator.job(operator.move_head(10, 5, wait=False))
    for attempt in (local.job(theirs.id).poll, local.job(theirs.id).cancel):
        with pytest.raises(NotFound):
            attempt()
    assert theirs.wait(20).outcome == theirs.cancel().outcome == "reached"
    assert (angle(daemon, "head_motor_1"), angle(daemon, "head_motor_2")) == pytest.approx((10, 5), abs=2)


def test_a_caller_replaces_its_own_motion_but_not_anothers(daemon, operator, local):
    old = operator.job(operator.move_arm(0.2, 0.15, 0.1, speed=0.005, wait=False))
    theirs = local.move_arm(0.25, 0.1, 0.2)
    assert (theirs.outcome, theirs.code) == ("denied", "limb.busy")
    assert operator.move_arm(0.25, 0.1, 0.9).outcome == "denied"
    assert old.poll().outcome == "accepted"
    operator.move_arm(0.27, 0.1, 0.2).check()
    assert (old.poll().outcome, old.poll().code) == ("killed", "motion.replaced")
    assert math.dist(daemon.sim.truth()["arms"]["left"]["gripper_m"], (0.27, 0.1, 0.2)) < 0.01
    assert local.move_arm(0.27, 0.1, 0.19), "a limb is free as soon as its motion has ended"


def test_a_waiting_caller_that_hangs_up_cancels_its_move(daemon, operator):
    body = '{"x":3.5,"y":1,"speed":0.02}'
    request = (
        f"POST /skill/move_base HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    with socket.create_connection(("127.0.0.1", daemon.port)) as sock:
        sock.sendall(request.encode())
        await_busy(operator, {"base": "local"})
    await_busy(operator, {})
    wait_for("the wheels to stop", lambda: max(map(abs, daemon.sim.truth()["wheels_mps"].values())) < 0.001)
    assert operator.health().state == "enabled"


def test_a_client_that_gives_up_cancels_its_move(daemon, operator):
    with Client(daemon.url, skill_timeout_s=0.3) as impatient, pytest.raises(Unreachable) as caught:
        slow_turn(impatient, daemon)
    assert caught.value.code == "client.timeout"
    await_busy(operator, {})


def test_one_thread_stops_the_robot_while_another_waits(daemon, operator, local):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(slow_turn, local, daemon)
        await_busy(operator, {"head": "local"})
        assert local.estop() == "stopped"
        result = waiting.result(20)
    assert (result.outcome, result.code, bool(result)) == ("killed", "estop", False)
    with pytest.raises(Conflict):
        operator.enable()


def test_the_clients_errors(local):
    for error, code, attempt in [
        (BadRequest, "request.argument", lambda: local.move_arm(math.nan, 0, 0.2)),
        (BadRequest, "request.too_large", lambda: local.call("read_joints", arm="a" * (8 << 20))),
        (NotAllowed, "operator.required", local.state),
        (NotFound, "route.unknown", lambda: local.call("../estop")),
        (NoReading, "grant.skill", local.observe),
        (NotReached, "grant.head", lambda: local.job(local.move_head(89, 0, wait=False))),
    ]:
        with pytest.raises(error) as caught:
            attempt()
        assert caught.value.code == code
    assert local.health().state == "enabled"
