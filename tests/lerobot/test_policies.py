"""LeRobot's own kinds of policy, small and with random weights. Run by `make test-lerobot`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from robotd.features.learning.policies.manifest import load_manifest
from sim.cameras.process import SimCameras
from sim.harness.daemon import Daemon, wait_for
from sim.process import SimProcess

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

BIN = Path(__file__).parents[2] / ".venv-lerobot" / "bin"
MODELS = Path(__file__).with_name("small_models.py")
PICTURE = "observation.images."
RENAMES = {f"{PICTURE}head": f"{PICTURE}camera1", f"{PICTURE}right_wrist": f"{PICTURE}camera2"}


def run(home, *command, status=0):
    offline = {"HF_HOME": str(home / "cache"), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*map(str, command)],
        env=os.environ | offline,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def policy(home, *arguments, status=0):
    return run(home, sys.executable, "-m", "robotd", "policy", *arguments, status=status)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    assert (BIN / "python").exists(), "Run `make test-lerobot`, which makes LeRobot's environment."
    return tmp_path_factory.mktemp("policies")


@pytest.fixture(scope="module")
def compared(home):
    return json.loads(run(home, BIN / "python", MODELS, "compare", home / "model").splitlines()[-1])


@pytest.mark.parametrize("kind", ["act", "act ensembled", "diffusion", "vqbet", "smolvla", "pi0", "pi05"])
def test_each_kind_acts_as_in_lerobots_own_loop_and_is_refused_when_spoilt(compared, kind):
    """Both of the pi0 family have relative actions here, and all that read a task have two arms."""
    found = compared[kind]
    assert found["off"] < 1e-4
    assert found["reads_task"] == (kind in ("smolvla", "pi0", "pi05"))
    for said, refusal in zip(("missing", "not a number", "not the model's"), found["refusals"], strict=True):
        assert said in refusal


@pytest.fixture(scope="module")
def daemon(home):
    with SimProcess(home / "servos") as sim, SimCameras(sim, 10, (128, 96)) as cameras:
        extra = f'{cameras.config("head", "right")}\n[learning]\nlerobot_python = "{BIN / "python"}"'
        with Daemon(home, sim, extra=extra) as daemon:
            daemon.client.enable()
            wait_for("the head camera", daemon.client.read_camera)
            yield daemon


def pans(daemon):
    return [daemon.sim.truth()["joints_deg"][f"{arm}_arm_shoulder_pan"] for arm in ("left", "right")]


def turn(daemon, degrees):
    for arm in ("left", "right"):
        daemon.client.move_arm_joints({"shoulder_pan": degrees}, arm=arm).check()


def test_smolvla_is_fine_tuned_on_two_arms_with_renamed_cameras_and_runs(home, daemon):
    robot, dataset = daemon.client, daemon.state_dir / "datasets/both"
    for arm in ("left", "right"):
        robot.move_arm(0.28, 0, 0.2, arm=arm).check()
    for task, degrees in (("Lift the cup.", 4), ("Drop the cup.", -4)):
        job = robot.job(robot.record_episode("both", task, 2, fps=15, parts=["left", "right"], wait=False))
        turn(daemon, degrees)
        job.wait(120).check()
    run(home, BIN / "python", MODELS, "base", home / "base")
    run(
        home,
        *(BIN / "lerobot-train", f"--policy.path={home / 'base'}", f"--rename_map={json.dumps(RENAMES)}"),
        *("--dataset.repo_id=test/both", f"--dataset.root={dataset}", f"--output_dir={home / 'tuned'}"),
        *("--policy.push_to_hub=false", "--steps=2", "--batch_size=2", "--num_workers=0"),
    )
    checkpoint = home / "tuned/checkpoints/last/pretrained_model"
    assert "reads a task" in policy(home, "describe", checkpoint, "--dataset", dataset)
    manifest = load_manifest(checkpoint)
    assert (len(manifest.observation), manifest.cameras) == (
        12,
        dict(zip(RENAMES, ("head", "right"), strict=True)),
    )
    shutil.rmtree(home / "cache/hub")  # a robot has none
    policy(home, "install", checkpoint, "--name", "vla", "--config", daemon.config_path)

    assert robot.call("run_policy", name="vla")["code"] == "policy.task"
    turn(daemon, 40)
    reply = robot.call("run_policy", name="vla", task="Lift the cup.", seconds=4)
    assert reply["code"] == "policy.unproven" and robot.policy_status()["steps"] > 30, reply
    assert max(pans(daemon)) < 25  # toward the angles that it was shown

    turn(daemon, 40)
    flags = ["--python", BIN / "python", "--config", daemon.config_path, "--task", "Drop the cup."]
    reply = json.loads(policy(home, "run", checkpoint, *flags, "--seconds", 4, "--json", status=1))
    assert reply["code"] == "policy.unproven" and reply["steps"] > 30, reply
    assert max(pans(daemon)) < 25
