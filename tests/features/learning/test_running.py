"""The real daemon, with real workers."""

import ctypes
import json
import math
import os
import pty
import signal
import subprocess
import sys

import psutil
import pyarrow.parquet as pq
import pytest

from robotd.client import Client, RobotError
from robotd.common.processes import IMPORT_ROOT
from robotd.features.learning.policies.manifest import Success
from robotd.recipes import Expectation, Step
from sim.harness.daemon import running, wait_for
from sim.harness.files import BRISK, capsule
from tests.features.learning.policies import write_policy

pytestmark = pytest.mark.realtime

PAN = "left_arm_shoulder_pan.pos"
OWN = "shoulder_pan.pos"  # what a lone arm calls it
LANDLOCK = ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1) > 0


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    extra = (
        f"[learning]\nstep_timeout_s = 3\nkeep_free_mib = 16\nallow_unconfined = {json.dumps(not LANDLOCK)}"
    )
    folder = tmp_path_factory.mktemp("policies")
    with running(folder, {"physics": False}, robot="so101", local=capsule(), extra=extra) as daemon:
        daemon.client.move_arm(0.25, 0, 0.2).check()
        yield daemon


@pytest.fixture(autouse=True)
def enabled(daemon):
    if daemon.client.health().state != "enabled":
        daemon.recover()


def install(daemon, name, chunk, **fields):
    fields = {"observation": (PAN,), "action": (PAN,)} | fields
    return write_policy(daemon.state_dir / "policies" / name, chunk, **fields)


def pan(daemon):
    return daemon.sim.truth()["joints_deg"]["shoulder_pan"]


def goal_at(daemon, degrees):
    """Where the gripper would be with its first joint, whose axis is at x = 0.0388, at this angle."""
    pose = daemon.client.read_arm_pose()
    turn = math.radians(degrees - pan(daemon)) - math.atan2(pose.y, pose.x - 0.0388)
    radius = math.hypot(pose.x - 0.0388, pose.y)
    return {"x": 0.0388 + radius * math.cos(turn), "y": -radius * math.sin(turn), "z": pose.z}


def workers(daemon):
    children = psutil.Process(daemon.pids()["gateway"]).children()
    return [it for it in children if it.status() != "zombie" and "policies.worker" in "".join(it.cmdline())]


def active_tokens(daemon):
    return [token for token in daemon.client.tokens() if token["state"] == "active"]


def start(robot, name):
    job = robot.job(robot.run_policy(name, wait=False))
    wait_for("a step", lambda: robot.policy_status().get("steps"), 60)
    return job


def test_a_policy_is_judged_by_the_robot_and_recorded_as_applied(daemon):
    robot, before = daemon.client, pan(daemon)
    install(daemon, "turn", [[15.0]], success=Success("at_goal", within_m=0.02, hold_s=0.1))
    assert robot.call("run_policy", name="turn")["code"] == "policy.goal"
    recording = robot.job(robot.record_episode("turns", "Turn.", 120, wait=False))
    with Client(daemon.url) as local:
        assert local.call("run_policy", name="turn", goal=goal_at(daemon, 15))["outcome"] == "reached"
        assert local.call("policy_status")["outcome"] == "reached"
    assert pan(daemon) == pytest.approx(15, abs=5.5)
    recording.cancel()
    assert recording.wait(60).outcome == "reached"

    rows = pq.read_table(daemon.state_dir / "datasets/turns/data/chunk-000/file-000.parquet").to_pydict()
    for column in ("action", "observation.state"):
        assert rows[column][0][0] == pytest.approx(before, abs=1) and rows[column][-1][0] > 9
    origin = json.loads((daemon.state_dir / "datasets/turns/meta/robotd.json").read_text())["episodes"][0]
    first, last = (int(origin[end].partition(":")[0]) for end in ("trail_after", "trail_last"))
    lines = [
        json.loads(line) for path in (daemon.state_dir / "trail").glob("*.jsonl") for line in path.open()
    ]
    assert any("run_policy" in str(line) for line in lines if first < line["seq"] <= last)

    missed = robot.call("run_policy", name="turn", goal=goal_at(daemon, -40), seconds=0.5)
    assert (missed["outcome"], missed["code"]) == ("timeout", "policy.unproven")
    assert not active_tokens(daemon)


@pytest.mark.parametrize(
    ("mishap", "outcome", "code"),
    [
        (lambda daemon, pid: os.kill(pid, signal.SIGSTOP), "timeout", "policy.hung"),
        (lambda daemon, pid: os.kill(pid, signal.SIGKILL), "stalled", "policy.crashed"),
        (lambda daemon, pid: daemon.client.estop(), "killed", None),
        (lambda daemon, pid: daemon.client.move_arm_joints({"shoulder_pan": 10}), "killed", None),
    ],
)
def test_a_policy_that_fails_leaves_the_arm_holding(daemon, mishap, outcome, code):
    install(daemon, "creep", [[-0.05]], relative=(PAN,), relative_to="applied", duration_s=120)
    job = start(daemon.client, "creep")
    (token,), (worker,) = active_tokens(daemon), workers(daemon)
    assert sorted(token["grant"]["actuation"]["skills"]) == ["apply_action", "observe"]
    mishap(daemon, worker.pid)
    result = job.wait(60)
    assert result.outcome == outcome and code in (None, result.code), result
    assert not active_tokens(daemon) and not daemon.client.observe()["busy"]
    wait_for("the worker to go", lambda: not workers(daemon))
    wait_for("rest", lambda: abs(daemon.sim.truth()["joints_dps"]["shoulder_pan"]) < 1)
    assert all(servo["torque"] for servo in daemon.client.state()["servos"].values())


def test_nan_is_never_sent(daemon):
    install(daemon, "nan", [[0.0], [math.nan]], relative=(PAN,))
    before, reply = pan(daemon), daemon.client.call("run_policy", name="nan")
    assert (reply["outcome"], reply["code"]) == ("denied", "policy.output")
    assert pan(daemon) == pytest.approx(before, abs=1)


@pytest.mark.skipif(not LANDLOCK, reason="this kernel lacks Landlock")
def test_a_policy_cannot_read_the_state_folder(daemon):
    model = install(daemon, "nosy", [[0.0]]) / "policy.onnx"
    model.symlink_to(model.rename(daemon.state_dir / "private.onnx"))
    reply = daemon.client.call("run_policy", name="nosy", seconds=0.1)
    assert (reply["outcome"], reply["code"]) == ("denied", "policy.invalid")


def test_a_caller_can_see_each_step_of_a_chunk(daemon):
    install(daemon, "chunked", [[10.0], [20.0]], units="range")
    end, before = daemon.client.request("GET", "/keys")["degrees_at_100"][PAN], pan(daemon)
    actions = [daemon.client.policy_action("chunked") for _ in range(3)]
    assert [action[OWN] for action in actions] == pytest.approx([0.1 * end, 0.2 * end, 0.1 * end])
    assert pan(daemon) == pytest.approx(before, abs=0.5)
    assert [token["grant"]["actuation"]["skills"] for token in active_tokens(daemon)] == [["observe"]]
    assert daemon.client.apply_action(actions[0]).outcome == "accepted"
    daemon.client.stop_motion()


def from_afar(daemon, folder, *flags):
    command = [sys.executable, "-m", "robotd", "policy", "run", folder, "--config", daemon.config_path]
    return [*map(str, (*command, "--json", *flags)), *([] if LANDLOCK else ["--unconfined"])]


def run_from_afar(daemon, folder, *flags):
    command = from_afar(daemon, folder, *flags)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


def test_a_policy_runs_from_another_computer(daemon, tmp_path):
    write_policy(tmp_path, [[0.0]], observation=(PAN,), action=(PAN,), success=Success("at_goal", hold_s=0.1))
    status, reply = run_from_afar(daemon, tmp_path, "--goal", *goal_at(daemon, 0).values())
    assert (status, reply["outcome"]) == (0, "reached"), reply
    assert pan(daemon) == pytest.approx(0, abs=9)


SLOW_PYTHON = f"""#!{sys.executable}
import sys, time
sys.path.insert(0, {str(IMPORT_ROOT)!r})
from robotd.common.worker import serve
from robotd.features.learning.policies import inference, worker
chunk = inference.Inference.chunk
inference.Inference.chunk = lambda self: time.sleep(0.5) or chunk(self)
serve("policy", "learn", worker._work)
"""


@pytest.mark.parametrize(("rows", "pauses"), [(90, False), (6, True)])
def test_a_model_that_takes_500_ms_pauses_only_if_its_chunks_are_too_short(daemon, tmp_path, rows, pauses):
    """The model asks for 6 degrees a second, by the time that it is shown."""
    daemon.client.move_arm_joints({"shoulder_pan": 0}).check()
    ramp = [[0.2 * row] for row in range(rows)]
    policy = write_policy(tmp_path / "ramp", ramp, 6, observation=("elapsed.s",), action=(PAN,))
    (python := tmp_path / "python").write_text(SLOW_PYTHON)
    python.chmod(0o755)
    _, reply = run_from_afar(daemon, policy, "--python", python, "--seconds", 2 if pauses else 4.5)
    assert reply["code"] == "policy.unproven" and reply["steps"] > rows, reply
    assert (reply["pauses"] > 0, "ran out of actions" in reply["detail"]) == (pauses, pauses), reply
    assert pan(daemon) == pytest.approx(0.2 * reply["steps"], abs=3)


def test_a_run_that_was_limited_names_the_key_that_would_lift_it(daemon):
    daemon.client.move_arm_joints({"shoulder_pan": 0}).check()
    install(daemon, "hasty", [[50.0]])
    reply = daemon.client.call("run_policy", name="hasty", seconds=0.5)
    assert "`actuation.arms.left.max_velocity_mps`" in reply["detail"], reply


def test_a_ceiling_for_teleoperation_speeds_a_policy_up_only_when_asked(tmp_path):
    extra, ceiling = f"[learning]\nallow_unconfined = {json.dumps(not LANDLOCK)}", capsule(**BRISK)
    with running(tmp_path, {"physics": False}, robot="so101", ceiling=ceiling, extra=extra) as daemon:
        folder = install(daemon, "swing", [[50.0], [-50.0]])
        here = daemon.client.call("run_policy", name="swing", seconds=0.5)
        assert "only with `fast`" in here["detail"], here
        assert "only with `fast`" in run_from_afar(daemon, folder, "--seconds", 0.5)[1]["detail"]
        assert "`fast`" not in run_from_afar(daemon, folder, "--seconds", 0.5, "--fast")[1]["detail"]
        job = daemon.client.job(daemon.client.run_policy("swing", fast=True, wait=False))
        (token,) = wait_for("its token", lambda: active_tokens(daemon))
        assert token["grant"]["actuation"]["arms"]["left"]["max_joint_speed_dps"] == 220
        job.cancel()


def turned_to(degrees, skill="read_joints"):
    check = Step(skill=skill, expect=(Expectation(field="positions.0", near=degrees, within=3),))
    return Success("checks", checks=(check,), hold_s=0.1, every_s=0.2)


def test_a_recipes_check_judges_a_policy_and_cannot_act(daemon):
    daemon.client.move_arm_joints({"shoulder_pan": 0}).check()
    for skill in ("release_arm", "judge_image", "no_such_skill"):
        folder = install(daemon, "checked", [[12.0]], success=turned_to(12, skill))
        assert daemon.client.call("run_policy", name="checked")["outcome"] == "denied"
    install(daemon, "checked", [[12.0]], success=turned_to(12, "release_arm"))
    assert run_from_afar(daemon, folder)[1]["code"] == "grant.skill"
    assert pan(daemon) == pytest.approx(0, abs=2)

    install(daemon, "checked", [[12.0]], success=turned_to(-30))
    missed = daemon.client.call("run_policy", name="checked", seconds=0.3)
    assert missed["code"] == "policy.unproven" and "`positions.0` is" in missed["detail"]
    install(daemon, "checked", [[12.0]], success=turned_to(12))
    assert daemon.client.call("run_policy", name="checked")["outcome"] == "reached"
    install(daemon, "checked", [[0.0]], success=turned_to(0))
    assert run_from_afar(daemon, folder)[0] == 0 and pan(daemon) == pytest.approx(0, abs=3)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(Client.approve, "reached"), (Client.refuse, "stalled"), (lambda robot, _: robot.estop(), "killed")],
)
def test_the_operator_judges_a_policy_once_it_has_ended(daemon, answer, outcome):
    install(daemon, "asked", [[0.0]], relative=(PAN,), success=Success("person"), duration_s=0.3)
    with Client(daemon.url) as local:
        assert local.call("run_policy", name="asked")["code"] == "policy.task"
        job = local.job(local.run_policy("asked", task="Wave.", wait=False))
        (question,) = wait_for("the question", daemon.client.approvals, 60)
        assert question["arguments"] == {"policy": "asked", "question": "Has the robot done this? Wave."}
        states = {token["state"] for token in daemon.client.tokens() if token["subject"] == "policy asked"}
        assert states == {"revoked"}
        assert not daemon.client.observe()["busy"]
        with pytest.raises(RobotError):
            local.approve(question["id"])
        answer(daemon.client, question["id"])
        assert job.wait(60).outcome == outcome


def test_the_person_at_the_terminal_judges_a_policy_from_afar(daemon):
    success = Success("person", question="Did it wave?")
    folder = install(daemon, "asked", [[0.0]], relative=(PAN,), success=success, duration_s=0.3)
    assert run_from_afar(daemon, folder)[0] == 2
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")  # too early to be an answer
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal}
    with subprocess.Popen(from_afar(daemon, folder), **pipes) as run:
        os.close(terminal)
        shown = b""
        while b"Did it wave? [y/n]" not in shown:
            shown += os.read(keyboard, 1000)
        os.write(keyboard, b"n\n")
        assert json.load(run.stdout)["code"] == "policy.failed"
    os.close(keyboard)
