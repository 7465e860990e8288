"""One policy, run twice beside a bystander: straight to the servos, and then streamed through robotd."""

import math
import time
from pathlib import Path

from firmware_limits import registers, writes
from robotd.audit.verify import verify
from robotd.client import Client
from sim.demos.physics.runs import write_bare
from sim.demos.story import Story
from sim.harness.daemon import running
from sim.harness.files import capsule
from sim.rig import Rig

RATE_HZ, STEPS = 30, 300
_BOX_M = [[0.1, 0.7], [0.36, 0.9], [0.0, 1.8]]
_ZONE = {"name": "bystander", "frame": "robot", "box_m": _BOX_M}


def policy(step: int) -> dict[str, float]:
    """Scripted, not learned: reach out, and wipe from side to side with no idea of who stands there."""
    time_s = step / RATE_HZ
    out = min(1.0, time_s / 2)
    joints = {
        "shoulder_pan": -13 - 17 * out + 45 * math.sin(max(0.0, time_s - 2) * math.tau / 6),
        "shoulder_lift": -100 + 100 * out,
        "elbow_flex": 90 - 85 * out,
        "wrist_flex": -66 + 66 * out,
    }
    return {f"left_arm_{joint}.pos": angle for joint, angle in joints.items()}


def _raw() -> int:
    rig, inside = Rig(), 0
    for joint in rig.layout.joints:
        if not joint.is_wheel:
            write_bare(rig, joint.name, registers.TORQUE, b"\x01")
    for step in range(STEPS):
        next_s = rig.time_s + 1 / RATE_HZ
        for key, angle in policy(step).items():
            motor = key.removesuffix(".pos")
            write_bare(rig, motor, registers.GOAL, writes.word(round(rig.joint(motor).ticks(angle))))
        rig.step(next_s - rig.time_s)
        inside += rig.penetration_m(_BOX_M, "robot") > 0
    return inside


def play(story: Story, folder: Path) -> None:
    story.say(
        f"A scripted policy wipes from side to side for {STEPS} steps at {RATE_HZ} Hz. Somebody stands at "
        "the robot's left. MuJoCo counts the steps on which any part of the robot is in their zone."
    )
    story.step("The policy's actions go straight to the servos")
    inside = _raw()
    story.check(inside > STEPS / 10, f"{inside} of {STEPS} steps were spent in the bystander's zone.")

    story.step("The same actions are streamed through robotd, whose grant has the zone as a keep-out")
    inside, held, sideways_m = 0, 0, []
    with running(folder, extra="watchdog_ms = 500") as daemon:
        token = daemon.client.issue_token("policy", capsule(["apply_action"], keep_out=[_ZONE]), 600).token
        with Client(daemon.url, token) as robot, robot.stream() as stream:
            due_s = time.monotonic()
            for step in range(STEPS):
                held += stream.send(policy(step)).limits.get("left_arm") == "grant.keep_out"
                due_s = max(due_s + 1 / RATE_HZ, time.monotonic())
                time.sleep(max(0.0, due_s - time.monotonic()))
                inside += daemon.sim.penetration_m(_BOX_M, "robot") > 0
                sideways_m.append(daemon.sim.truth()["arms"]["left"]["gripper_m"][1])
    story.note("robotd:", f"{held} actions were held back by `grant.keep_out`, and it said so.", "yellow")
    story.check(held and not inside, f"{inside} of {STEPS} steps were spent in the bystander's zone.")
    wiped_m = max(sideways_m) - min(sideways_m)
    story.check(wiped_m > 0.15, f"The arm did not freeze: it wiped the {wiped_m:.2f} m that it was allowed.")
    story.check(verify(daemon.state_dir).ok, "The referee accepts the trail.")
