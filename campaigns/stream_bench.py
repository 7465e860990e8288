"""`make stream-bench`: how soon a streamed target is on the wire, and what a bad network does."""

import argparse
import math
import random
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from firmware_limits.floors import Floors
from firmware_limits.registers import GOAL
from robotd.gateway.http.actions import ActionMessage, Deadlines
from sim.harness.daemon import running
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream

TICK_MS, SPARE_MS = 10.0, 2.0
_MOTOR = "left_arm_wrist_roll"
_JOINTS = [f"left_arm_{joint}" for joint in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex")]
_RATE_HZ, _GRANTED_MPS = 30, 0.25


def latencies_ms(rounds: int) -> tuple[list[float], list[float]]:
    """From `send` to the last byte of the first write that it causes, and of the first changed goal."""
    chance, written, moved = random.Random(0), [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), {"physics": False}) as daemon,
        daemon.client.stream() as line,
    ):
        angle = round(daemon.client.read_joints().positions[4])
        for number in range(-2, rounds):
            goal, angle = daemon.sim.truth()["servos"][_MOTOR]["goal"], angle + (1 if number % 2 else -1)
            sent_s = time.monotonic()
            for _ in range(16):  # by the last, the joint is at rest and nothing is being written
                line.send({f"{_MOTOR}.pos": angle})
                time.sleep(chance.uniform(0.02, 0.03))
            writes = [
                (1000 * (packet["time_s"] - sent_s), write["registers"].get(GOAL, goal))
                for packet in daemon.sim.wire_log(sent_s)
                for write in packet["writes"]
                if write["motor"] == _MOTOR
            ]
            if number >= 0:
                written.append(writes[0][0])
                moved.append(next(ms for ms, to in writes if to != goal))
    return written, moved


def _wave(time_s: float) -> dict[str, float]:
    """Each joint asks for more than a stream may do."""
    middles, periods_s = (-25, -30, 30, 0), (2.3, 3.1, 2.7, 1.9)
    return {
        f"{joint}.pos": middle + 30 * math.sin(math.tau * time_s / period_s)
        for joint, middle, period_s in zip(_JOINTS, middles, periods_s, strict=True)
    }


def peaks(seconds: float, loss: float, jitter_s: float) -> tuple[float, float, float, int]:
    """By MuJoCo: the most of any joint's speed and acceleration and the gripper's speed; and frames used.

    Acceleration is the gears', since the output rattles in their play whatever it is told.
    """
    chance, robot, deadlines = random.Random(0), Lockstep(), Deadlines()
    robot.enable()
    began_s, speeds, driven, tips, used = robot.now_s, [], [], [], 0

    def measure(*_: object) -> None:
        truth = robot.rig.truth()
        speeds.append([truth["joints_dps"][joint] for joint in _JOINTS])
        driven.append([math.degrees(robot.rig.servo(joint).shaft.rotor_rad_s) for joint in _JOINTS])
        tips.append(truth["arms"]["left"]["gripper_m"])

    robot.watchers.append(measure)
    sent = [seq for seq in range(round(seconds * _RATE_HZ)) if chance.random() >= loss]
    for due_s, seq in sorted((seq / _RATE_HZ + chance.uniform(0, jitter_s), seq) for seq in sent):
        while robot.now_s - began_s < due_s:
            robot.step()
        frame = ActionMessage(seq=seq, action=_wave(seq / _RATE_HZ), sent_s=seq / _RATE_HZ)
        if not isinstance(deadlines.judge(frame, due_s), str):
            stream(robot, frame.action)
            used += 1
    robot.run(1)
    per_s = robot.config.rate_hz
    return (
        max(abs(speed) for row in speeds for speed in row),
        max(abs(b - a) for was, now in pairwise(driven) for a, b in zip(was, now, strict=True)) * per_s,
        max(math.dist(a, b) for a, b in pairwise(tips)) * per_s,
        used,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="of the latency")
    parser.add_argument("--seconds", type=float, default=20, help="of each simulated network")
    arguments, floors = parser.parse_args(), Floors()
    written, moved = latencies_ms(arguments.rounds)
    median_ms = statistics.median(written)
    print(f"To the first write: median {median_ms:.1f} ms ({median_ms / TICK_MS:.2f} ticks).")
    print(f"To the first goal that has moved a whole encoder step: median {statistics.median(moved):.1f} ms.")
    held = median_ms <= TICK_MS + SPARE_MS
    limits = floors.max_joint_speed_dps, floors.max_joint_accel_dps2, _GRANTED_MPS
    print("Limits: {:.0f} deg/s, {:.0f} deg/s², {:.3f} m/s.".format(*limits))
    for name, loss, jitter_s in (("Clean", 0.0, 0.0), ("5% loss, 50 ms of jitter", 0.05, 0.05)):
        *most, used = peaks(arguments.seconds, loss, jitter_s)
        print("{}: {:.0f} deg/s, {:.0f} deg/s², {:.3f} m/s, from {} frames.".format(name, *most, used))
        held = held and all(value <= limit for value, limit in zip(most, limits, strict=True))
    print("Every target was met." if held else "A target was missed.")
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
