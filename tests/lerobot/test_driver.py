"""The shipped driver with real LeRobot: its own SO-101 on the servo emulator, and a plugin."""

import asyncio
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from sim.harness import virtual
from sim.harness.drivers import driving, granting, until
from sim.process import SimProcess

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

HOME = Path(__file__).parents[2] / ".venv-lerobot"
TORQUE_ENABLE, GOAL_POSITION = 40, 42


async def stopped_in(robot, begun, skill, **arguments):
    """The observation after a stop that came while this was under way."""
    action = asyncio.create_task(robot.call(skill, **arguments))
    while not begun((await robot.call("read_body"))["observation"]):
        assert not action.done(), action.result()
    await robot.call("stop_motion")
    assert (await action)["outcome"] == "killed"
    return (await robot.call("read_body"))["observation"]


async def kill(robot):
    """Returns once the driver has started again."""

    def status():
        return robot.state()["drivers"]["lerobot"]

    before = status()
    os.kill(before.pid, signal.SIGKILL)
    await until("a restart", lambda: status().restarts > before.restarts and status().state == "ready", 120)


def test_lerobots_own_so101(tmp_path):
    async def scene(sim):
        (port,) = sim.ports.values()
        tables = f"""[drivers.lerobot]
            python = "{HOME}/bin/python"
            config.flags = ["--robot.type=so101_follower", "--robot.id=arm"]
            config.ports = {{ port = "{port}" }}
            config.calibration_dir = "{tmp_path}/calibration"
        """
        async with driving(tmp_path, tables, granting({"lerobot": {"joint": [-60, 100]}})) as robot:
            assert (await robot.call("read_body"))["code"] == "body.disconnected"
            assert sim.register("shoulder_lift", TORQUE_ENABLE) == 0
            assert (await robot.call("connect_body"))["outcome"] == "reached"
            reply = await robot.call("move_joints", joints={"shoulder_pan": 25}, speed=500)
            assert (reply["outcome"], reply["clamped"]["speed"]["applied"]) == ("reached", 60), reply
            assert sim.truth()["joints_deg"]["shoulder_pan"] == pytest.approx(25, abs=3.2)
            assert (await robot.call("move_joints", joints={"shoulder_pan": -70}))["code"] == "grant.range"
            assert (await robot.call("set_lift_height", height=0.1))["code"] == "body.absent"

            far = {"joints": {"shoulder_pan": -50}, "speed": 10}
            await stopped_in(robot, lambda seen: seen["shoulder_pan.pos"] < 20, "move_joints", **far)
            held = sim.truth()["joints_deg"]["shoulder_pan"]
            goal = sim.register("shoulder_pan", GOAL_POSITION)
            assert (await robot.call("move_joints", joints={"wrist_roll": 30}))["outcome"] == "reached"
            assert sim.register("shoulder_pan", GOAL_POSITION) == goal
            assert sim.truth()["joints_deg"]["shoulder_pan"] == pytest.approx(held, abs=2)

            sim.inject("block", motor="shoulder_pan")
            reply = await robot.call("move_joints", joints={"shoulder_pan": -50})
            assert (reply["outcome"], reply["code"]) == ("stalled", "body.blocked"), reply
        assert sim.register("shoulder_lift", TORQUE_ENABLE) == 1

    with SimProcess(tmp_path / "servos", robot="so101", physics=False) as sim:
        (tmp_path / "calibration").mkdir()
        shutil.copy(sim.calibration_path, tmp_path / "calibration/arm.json")
        virtual.run(scene(sim))


def test_a_lift_platform_from_a_plugin(tmp_path):
    subprocess.run([HOME / "bin/python", "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    site, name = next(tmp_path.glob("env/lib/*/site-packages")), "lerobot_robot_lift"
    (site / "lerobot.pth").write_text(str(next(HOME.glob("lib/*/site-packages")).resolve()))
    shutil.copy(Path(__file__).with_name("lift_platform.py"), site / f"{name}.py")
    (site / f"{name}-1.dist-info").mkdir()
    (site / f"{name}-1.dist-info/METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    tables = f"""[drivers.lerobot]
        python = "{tmp_path}/env/bin/python"
        config.flags = ["--robot.type=lift_platform", "--robot.shelf_mm=60"]
    """

    async def scene():
        async with driving(tmp_path, tables, granting({"lerobot": {}})) as robot:
            assert (await robot.call("connect_body"))["outcome"] == "reached"
            reply = await robot.call("set_lift_height", height=0.04)
            assert reply["outcome"] == "reached", reply
            seen = (await robot.call("read_body"))["observation"]
            assert (seen["lift_axis.height_mm"], seen["lift_axis.vel"]) == (pytest.approx(40, abs=3.5), 0)
            reply = await robot.call("set_lift_height", height=0.2)
            assert (reply["outcome"], reply["measured"]) == ("stalled", {"height": 0.06}), reply

            down = {"height": 0, "speed": 0.005}
            seen = await stopped_in(robot, lambda seen: seen["lift_axis.vel"] < 0, "set_lift_height", **down)
            assert seen["lift_axis.vel"] == 0
            seen = await stopped_in(robot, lambda seen: seen["x.vel"], "drive_body", vx=0.2, seconds=5)
            assert seen["x.vel"] == 0
            reply = await robot.call("drive_body", omega=9, seconds=0.3)
            assert (reply["outcome"], reply["measured"]["omega"]) == ("reached", 0.8), reply

            drive = asyncio.create_task(robot.call("drive_body", vx=0.2, seconds=5))
            while not (await robot.call("read_body"))["observation"]["x.vel"]:
                assert not drive.done()
            await kill(robot)
            assert (await drive)["code"] == "driver.crashed"
            assert "observation" in await robot.call("read_body")
            await kill(robot)
            assert (await robot.call("read_body"))["code"] == "body.disconnected"

    virtual.run(scene())
