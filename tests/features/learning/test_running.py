"""The real daemon, with real workers."""

import ctypes
import json
import math
import os
import signal
import subprocess
import sys

import psutil
import pyarrow.parquet as pq
import pytest

from robotd.client import Client
from robotd.features.learning.policies.manifest import Success
from sim.harness.daemon import running, wait_for
from sim.harness.files import capsule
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
    assert (reply["outcome"], reply["code"]) == ("stalled", "policy.output")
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


def test_a_policy_runs_from_another_computer(daemon, tmp_path):
    write_policy(tmp_path, [[0.0]], observation=(PAN,), action=(PAN,), success=Success("at_goal", hold_s=0.1))
    goal = map(str, goal_at(daemon, 0).values())
    command = ["policy", "run", str(tmp_path), "--config", str(daemon.config_path), "--json", "--goal", *goal]
    command += [] if LANDLOCK else ["--unconfined"]
    done = subprocess.run([sys.executable, "-m", "robotd", *command], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (0, "reached"), done
    assert pan(daemon) == pytest.approx(0, abs=9)
