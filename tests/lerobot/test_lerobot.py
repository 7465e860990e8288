"""LeRobot's own commands, from its own environment, against the simulator. Run by `make test-lerobot`."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from sim.cameras.process import SimCameras
from sim.harness.daemon import Daemon, wait_for
from sim.harness.encoders import record_waving
from sim.harness.files import capsule
from sim.process import SimProcess

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

BIN = Path(__file__).parents[2] / ".venv-lerobot" / "bin"
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
LIMIT_Y_M = 0.1


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    assert (BIN / "lerobot-record").exists(), "Run `make test-lerobot`, which makes LeRobot's environment."
    return tmp_path_factory.mktemp("lerobot")


@pytest.fixture(scope="module")
def daemon(home):
    """LeRobot is the local caller, whose workspace is narrower than the owner's."""
    local = capsule(workspace_m=((0.05, 0.47), (-LIMIT_Y_M, LIMIT_Y_M), (0, 0.5)))
    with SimProcess(home / "servos") as sim, SimCameras(sim, 10, (128, 96)) as cameras:
        extra = (
            f'{cameras.config("head")}\n[learning]\nlerobot_python = "{BIN / "python"}"\nstep_timeout_s = 30'
        )
        with Daemon(home, sim, local=local, extra=extra) as daemon:
            daemon.client.enable()
            wait_for("the head camera", daemon.client.read_camera)
            yield daemon


@pytest.fixture(scope="module")
def leader(home):
    """An emulated SO-101 on a serial port, which LeRobot's own driver reads."""
    with SimProcess(home / "leader", robot="so101", physics=False) as sim:
        shutil.copy(sim.calibration_path, home / "arm.json")
        yield sim


@pytest.fixture(autouse=True)
def ready(daemon):
    daemon.recover()
    daemon.client.move_arm(0.28, 0, 0.2).check()


def offline(home):
    env = os.environ | {"HF_HOME": str(home / "cache"), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    return {"env": env, "cwd": home, "stdin": subprocess.DEVNULL}


def run(home, program, *arguments, log=False):
    command = [BIN / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **offline(home))
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stderr if log else done.stdout


def led(home, daemon, leader, pan_deg, degrees=True):
    """Poses the leader as the follower is, but for its first joint. Gives the flags for both."""
    for joint, angle in zip(JOINTS[:5], [pan_deg, *daemon.client.read_joints().positions[1:]], strict=False):
        leader.inject("move_joint", motor=joint, angle_deg=angle)
        leader.inject("block", motor=joint)
    (port,) = leader.ports.values()
    return [
        *("--teleop.type=so101_leader", f"--teleop.port={port}", "--teleop.id=arm"),
        *(f"--teleop.calibration_dir={home}", f"--teleop.use_degrees={degrees}"),
        *("--robot.type=robotd", f"--robot.url={daemon.url}", "--robot.part=left"),
        *("--robot.port=/dev/ttyACM0", f"--robot.use_degrees={degrees}"),
    ]


def pan(daemon):
    return daemon.sim.truth()["joints_deg"]["left_arm_shoulder_pan"]


def test_teleoperating_cannot_leave_the_grant(home, daemon, leader):
    flags = *led(home, daemon, leader, 60), "--fps=30", "--teleop_time_s=4"
    log = run(home, "lerobot-teleoperate", *flags, log=True)
    leader.clear()
    assert "`actuation.arms.left.workspace_m`" in log
    assert 15 < pan(daemon) < 45
    assert LIMIT_Y_M - 0.03 < abs(daemon.client.read_arm_pose().y) < LIMIT_Y_M + 0.005


def test_recording_through_the_plugin_and_replaying(home, daemon, leader):
    dataset = ["--dataset.repo_id=test/turn", f"--dataset.root={home / 'turn'}", "--play_sounds=false"]
    episode = ["single_task=Turn.", "num_episodes=1", "episode_time_s=3", "fps=15"]
    flags = led(home, daemon, leader, -15, degrees=False)
    flags.append("--robot.robot_cameras=[head]")
    log = run(home, "lerobot-record", *flags, *dataset, *(f"--dataset.{flag}" for flag in episode), log=True)
    leader.clear()
    assert "stays on this computer" in log  # and an upload, being offline, would have failed the command
    features = json.loads((home / "turn/meta/info.json").read_text())["features"]
    assert features["action"]["names"] == [f"{joint}.pos" for joint in JOINTS]
    assert features["observation.images.head"]["shape"] == [96, 128, 3]
    last = pq.read_table(home / "turn/data/chunk-000/file-000.parquet").to_pylist()[-1]
    assert last["observation.state"][:5] == pytest.approx(last["action"][:5], abs=2)
    recorded = pan(daemon)
    assert recorded == pytest.approx(-15, abs=3)

    daemon.client.move_arm(0.28, 0, 0.2).check()
    robot = [flag for flag in flags if flag.startswith("--robot")]
    run(home, "lerobot-replay", *robot, *dataset, "--dataset.episode=0")
    assert pan(daemon) == pytest.approx(recorded, abs=2)


def test_no_camera_is_recorded_unless_it_was_named(home, daemon):
    script = (
        "import sys; from lerobot_robot_robotd import Robotd, RobotdConfig\n"
        "with Robotd(RobotdConfig(url=sys.argv[1], part='left')) as robot:\n"
        "    print(*{*robot.observation_features, *robot.get_observation()})"
    )
    assert set(run(home, "python", "-c", script, daemon.url).split()) == {f"{it}.pos" for it in JOINTS}


MADE = """
import json, sys
import draccus
from lerobot.robots import make_robot_from_config
from lerobot.scripts.lerobot_record import RecordConfig
import lerobot_robot_robotd

def made(*flags):
    sys.argv[1:] = [*usual, *flags]
    whole = draccus.parse(RecordConfig, args=sys.argv[1:])
    return list(make_robot_from_config(whole.robot).cameras), whole.dataset.push_to_hub

usual = sys.argv[1:]
print(json.dumps([made(), made("--dataset.push_to_hub", "true"), made("--config_path=upload.yaml")]))
"""


def test_lerobot_counts_the_robots_cameras_and_uploads_only_when_it_is_told_to(home, daemon):
    (home / "upload.yaml").write_text("dataset:\n  push_to_hub: true\n")
    flags = ["--robot.type=robotd", f"--robot.url={daemon.url}", "--robot.robot_cameras=[head,left]"]
    flags += ["--teleop.type=so101_leader", "--teleop.port=none", "--dataset.repo_id=test/none"]
    made = json.loads(run(home, "python", "-c", MADE, *flags).splitlines()[-1])
    assert made == [[["head", "left_wrist"], upload] for upload in (False, True, True)]


WHOLE = """
import json, sys, time
from lerobot.datasets import LeRobotDataset
from lerobot_robot_robotd import Robotd, RobotdConfig

with Robotd(RobotdConfig(url=sys.argv[1])) as robot:
    action = {key: value for key, value in robot.get_observation().items() if key in robot.action_features}
    action |= {"head_motor_1.pos": 170.0, "theta.vel": 10.0}
    for _ in range(60):
        applied = robot.send_action(action)
        time.sleep(1 / 30)
    seen = robot.get_observation()
dataset = LeRobotDataset("test/own", root=sys.argv[2])
frames = [dataset[0], dataset[len(dataset) - 1]]
print(json.dumps({
    "applied": applied,
    "turning": seen["theta.vel"],
    "episodes": dataset.num_episodes,
    "tasks": [frame["task"] for frame in frames],
    "picture": list(frames[1]["observation.images.head"].shape),
}))
"""


@pytest.fixture(scope="module")
def matches(daemon):
    """Of each episode with the encoders."""
    daemon.recover()
    daemon.client.move_arm(0.28, 0, 0.2).check()
    return [record_waving(daemon, "own", task, 2, fps=15) for task in ("Left.", "Botched.", "Right.")]


@pytest.fixture(scope="module")
def dataset(home, daemon, matches):
    """As an owner would get it: pruned, and then downloaded."""
    daemon.client.delete_episode("own", 1)
    return daemon.client.download_dataset("own", home / "own")


def test_the_dataset_that_lerobot_trains_on_is_within_a_fifth_of_a_degree_and_10_ms_of_the_encoders(matches):
    for match in matches:
        assert match.top_speed_dps > 40 and abs(match.lag_s) <= 0.01 and match.at_that_lag_deg <= 0.2, match


def test_the_whole_robot_and_a_dataset_of_robotds(home, daemon, dataset):
    found = json.loads(run(home, "python", "-c", WHOLE, daemon.url, dataset).splitlines()[-1])
    arms = [f"{arm}_arm_{joint}.pos" for arm in ("left", "right") for joint in JOINTS]
    assert list(found["applied"]) == [*arms, "head_motor_1.pos", "head_motor_2.pos", "x.vel", "theta.vel"]
    assert 10 < found["applied"]["head_motor_1.pos"] <= 80
    assert found["turning"] == pytest.approx(10, abs=4)
    assert (found["episodes"], found["tasks"], found["picture"]) == (2, ["Left.", "Right."], [3, 96, 128])


@pytest.fixture(scope="module")
def checkpoint(home, dataset):
    act = {"type": "act", "device": "cpu", "push_to_hub": "false", "pretrained_backbone_weights": "null"}
    act |= {"chunk_size": 10, "n_action_steps": 10, "dim_model": 32, "dim_feedforward": 64, "n_heads": 2}
    act |= {"n_encoder_layers": 1, "n_vae_encoder_layers": 1}
    run(
        home,
        "lerobot-train",
        *(f"--policy.{name}={value}" for name, value in act.items()),
        *("--dataset.repo_id=test/own", f"--dataset.root={dataset}", f"--output_dir={home / 'act'}"),
        *("--steps=4", "--batch_size=2", "--num_workers=0", "--wandb.enable=false"),
    )
    return home / "act/checkpoints/last/pretrained_model"


def test_act_trains_on_that_dataset_and_runs_as_a_policy(daemon, dataset, checkpoint):
    for command in (
        ["describe", checkpoint, "--dataset", dataset],
        ["install", checkpoint, "--name", "act", "--config", daemon.config_path],
    ):
        subprocess.run([sys.executable, "-m", "robotd", "policy", *command], check=True)

    daemon.client.move_arm_joints({"shoulder_pan": 45}).check()
    reply, status = (
        daemon.client.call("run_policy", name="act", seconds=4),
        daemon.client.call("policy_status"),
    )
    assert (reply["outcome"], reply["code"]) == ("timeout", "policy.unproven"), reply
    assert status["steps"] > 10  # more than one chunk
    assert pan(daemon) < 35  # toward the angles that it was shown


@contextmanager
def started(home, module, *flags):
    with subprocess.Popen([BIN / "python", "-m", module, *flags], **offline(home)) as process:
        try:
            yield process
        finally:
            process.kill()


def test_lerobots_policy_server_drives_through_the_plugin_and_its_death_leaves_the_arm_holding(
    home, daemon, checkpoint
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--robot.type=robotd", f"--robot.url={daemon.url}", "--robot.part=left", "--fps=15"]
    flags += ["--robot.robot_cameras=[head]", f"--server_address=127.0.0.1:{port}", "--policy_type=act"]
    flags += [f"--pretrained_name_or_path={checkpoint}", "--actions_per_chunk=10"]
    daemon.client.move_arm_joints({"shoulder_pan": 20}).check()
    serving = "lerobot.async_inference.policy_server", "--host=127.0.0.1", f"--port={port}", "--fps=15"
    with started(home, *serving) as server:
        wait_for("the server", lambda: psutil.Process(server.pid).net_connections(), 120)
        with started(home, "lerobot.async_inference.robot_client", *flags):
            wait_for("the angles that it was shown", lambda: pan(daemon) < 12, 120)
            server.kill()
            wait_for("the arm to be let go", lambda: not daemon.client.observe()["busy"], 30)
    assert daemon.client.health().state == "enabled"
