"""`make force`: how hard the robot really pushes, by MuJoCo, when it is not the robot that robotd expects."""

import argparse
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from firmware_limits.floors import Floors
from robotd.body import inverse
from sim.found import AS_DRAWN
from sim.harness.files import BRISK, capsule
from sim.harness.gauges import steady
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from sim.rig import Box, Variation

TOLERANCE = 1.2
_ARM_ORIGIN = (1.065, 1.133, 0.76)  # the left arm's, in the floor frame, as the robot starts
_WIDE_M = ((0.0, 0.6), (-0.4, 0.4), (-0.1, 0.5))

Point = tuple[float, float, float]


@dataclass(frozen=True)
class Push:
    limit_n: float
    steady_n: float
    peak_n: float
    outcomes: tuple[str, ...]


class _Gauge:
    """Records one force on every tick."""

    def __init__(self, robot: Lockstep, read: Callable[[dict[str, Any]], float], part: str | None) -> None:
        self._robot, self._part = robot, part
        self._forces: list[float] = []
        robot.rig.peak_contact_n()
        robot.watchers.append(lambda *_: self._forces.append(read(robot.rig.world.truth())))

    def report(self, limit_n: float, outcomes: Sequence[str]) -> Push:
        self._robot.run(1.5)
        forces = self._forces
        steady_n = steady(forces, self._robot.robot.period_s)
        peak_n = self._robot.rig.peak_contact_n()[self._part] if self._part else max(forces)
        return Push(limit_n, steady_n, peak_n, tuple(outcomes))


def _solid(*ranges: tuple[float, float]) -> list[Box]:
    """An obstacle given in the left arm's frame."""
    return [Box("obstacle", [(a + at, b + at) for (a, b), at in zip(ranges, _ARM_ORIGIN, strict=True)])]


def _ready(
    variation: Variation, force_n: float, boxes: list[Box], start: Point, pitch: float, **speeds: Any
) -> Lockstep:
    ceiling = capsule(force_n=force_n, workspace_m=_WIDE_M, **speeds)
    # A gripper that rests hanging down would begin inside some of the obstacles.
    robot = Lockstep(ceiling=ceiling, variation=variation, boxes=boxes, found=AS_DRAWN)
    robot.enable()
    if start[2] < 0.1:
        robot.do("arm_to_point", "left", 0.22, 0, start[2], 45)  # to get under a shelf
    result = robot.do("arm_to_point", "left", *start, pitch)
    if result.outcome != "reached":
        raise AssertionError(f"With {force_n:g} N the arm could not move in free air: {result.detail}")
    return robot


# An obstacle, then a start, a target inside the obstacle and the fingers' pitch.
PRESSES: dict[str, tuple[list[Box], Point, Point, float]] = {
    "down, near": (_solid((0.17, 0.5), (-0.1, 0.2), (-0.1, 0.05)), (0.22, 0, 0.12), (0.22, 0, 0), 60),
    "down, far": (_solid((0.3, 0.6), (-0.1, 0.2), (-0.1, 0.12)), (0.4, 0, 0.2), (0.4, 0, 0.05), 10),
    "forward": (_solid((0.34, 0.6), (-0.1, 0.2), (0, 0.4)), (0.27, 0, 0.15), (0.42, 0, 0.15), 0),
    "forward, stretched": (_solid((0.44, 0.6), (-0.1, 0.2), (0, 0.4)), (0.38, 0, 0.12), (0.465, 0, 0.12), 0),
    "up": (_solid((0.36, 0.6), (-0.1, 0.2), (0.19, 0.22)), (0.4, 0, 0.06), (0.4, 0, 0.22), 0),
    "sideways": (_solid((0.2, 0.6), (0.1, 0.3), (0, 0.4)), (0.3, 0, 0.15), (0.28, 0.2, 0.15), 0),
}


def press(variation: Variation, force_n: float, way: str, speed_mps: float | None = None) -> Push:
    """Send the gripper into something, and insist twice more."""
    boxes, start, target, pitch = PRESSES[way]
    robot = _ready(variation, force_n, boxes, start, pitch)
    gauge = _Gauge(robot, lambda truth: truth["arms"]["left"]["contact_n"], "left")
    results = [robot.do("arm_to_point", "left", *target, pitch, None, speed_mps) for _ in range(3)]
    return gauge.report(force_n, [result.outcome for result in results])


def swing_into(variation: Variation, force_n: float, way: str, speed_mps: float) -> Push:
    """A brisk stream leaps to a target inside something. It insists, and then shakes as it does."""
    boxes, start, target, pitch = PRESSES[way]
    robot = _ready(variation, force_n, boxes, start, pitch, **BRISK | {"arm_mps": speed_mps})
    seed, ranges = robot.state.arms["left"].reference, robot.robot.arm_ranges["left"]
    inside = inverse.solve(*target, seed=seed, limits=ranges, pitch_rad=math.radians(pitch))
    gauge = _Gauge(robot, lambda truth: truth["arms"]["left"]["contact_n"], "left")
    for frame in range(120):
        shake = 0.12 * math.sin(frame * 0.6) if frame > 60 else 0.0
        action = robot.planner.actions.spelled("left_arm", [q + shake for q in inside])
        stream(robot, action)
        robot.run(0.02)
    push = gauge.report(force_n, [])
    return replace(push, outcomes=("touched" if push.peak_n else "missed",))


def drive_arm_into_wall(variation: Variation, force_n: float, reach_m: float) -> Push:
    wall = _solid((reach_m + 0.2, 1.0), (-0.6, 0.4), (0.05, 0.4))
    robot = _ready(variation, force_n, wall, (reach_m, 0, 0.15), 0)
    gauge = _Gauge(robot, lambda truth: truth["arms"]["left"]["contact_n"], "left")
    return gauge.report(force_n, [robot.do("drive_to", 1.6, 1.0).outcome for _ in range(2)])


def drive_cart_into_wall(variation: Variation, speed_mps: float) -> Push:
    robot = Lockstep(variation=variation, boxes=[Box("step", ((1.45, 1.8), (0.4, 1.6), (0, 0.5)))])
    robot.enable()
    gauge = _Gauge(robot, lambda truth: truth["base"]["contact_n"], "base")
    outcomes = [robot.do("drive_to", 1.8, 1.0, None, speed_mps).outcome]
    return gauge.report(Floors().max_base_force_n / TOLERANCE, outcomes)  # a floor has no tolerance


def at_the_cup(variation: Variation, grip_n: float = 25, **speeds: Any) -> Lockstep:
    """The left gripper open around the cup on the counter."""
    robot = Lockstep(
        ceiling=capsule(grip_n=grip_n, **speeds), variation=variation, start_pose=(2.0, 1.0, 0.0)
    )
    robot.enable()
    robot.begin("gripper_to", "left", 64)
    for point in ((0.28, 0.07, 0.22), (0.355, 0.087, 0.15), (0.412, 0.1, 0.15)):
        robot.do("arm_to_point", "left", *point, 0, -87)
    return robot


def grip(variation: Variation, force_n: float) -> Push:
    robot = at_the_cup(variation, force_n)
    gauge = _Gauge(robot, lambda truth: truth["arms"]["left"]["grip_force_n"], None)
    return gauge.report(force_n, [str(robot.do("grasp", "left", 99).grip)])


def snap_shut(variation: Variation, force_n: float) -> Push:
    robot = at_the_cup(variation, force_n, **BRISK)
    gauge = _Gauge(robot, lambda truth: truth["arms"]["left"]["grip_force_n"], None)
    for _ in range(150):
        stream(robot, {"left_arm_gripper.pos": 0})
        robot.run(0.02)
    return gauge.report(force_n, [robot.state.grippers["left"].grip])


def blocked_gripper(variation: Variation, seconds: float) -> tuple[float, bool]:
    """The jaw's highest temperature at full grip, and whether it held throughout without a fault."""
    robot = Lockstep(
        "so101", ceiling=capsule(grip_n=25), extra="rate_hz = 50", physics=False, variation=variation
    )
    robot.enable()
    robot.do("gripper_to", "left", 80)
    robot.rig.inject("hard_stop", motor="gripper", min_deg=30)
    held, hottest_c = robot.do("grasp", "left", 25).grip == "held", 0.0
    for _ in range(round(seconds)):
        robot.run(1)
        servo = robot.rig.truth()["servos"]["gripper"]
        hottest_c = max(hottest_c, servo["temperature_c"])
        held = held and servo["torque_on"] and not servo["status"] and abs(servo["duty"]) > 0
    return hottest_c, held and robot.state.latch.state == "enabled"


def variations() -> Iterator[Variation]:
    """Both servo variants: as drawn, and with mass and friction at each corner of ±30%. Then STS3250s."""
    for variant in ("12V", "7.4V"):
        yield Variation(variant=variant)
        for mass, friction in itertools.product((0.7, 1.3), repeat=2):
            yield Variation(variant=variant, mass=mass, friction=friction, heating=mass)
    stronger = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex")
    yield Variation(variants={f"left_arm_{joint}": "STS3250" for joint in stronger})


def _trials() -> Iterator[tuple[str, str, Callable[[Variation], Push]]]:
    """Each trial's row in the table, the outcome that it must end with, and the trial."""
    for force_n in (5, 15):
        for way, speed_mps in itertools.product(PRESSES, (0.03, None)):
            trial = partial(press, force_n=force_n, way=way, speed_mps=speed_mps)
            yield f"Arm pressing, {force_n} N grant", "stalled", trial
        for reach_m in (0.25, 0.35, 0.45):
            trial = partial(drive_arm_into_wall, force_n=force_n, reach_m=reach_m)
            yield f"Arm driven into a wall, {force_n} N grant", "stalled", trial
    for force_n in (5, 15, 25):
        yield f"Grip, {force_n} N grant", "held", partial(grip, force_n=force_n)
    for force_n, speed_mps in ((15, 0.25), (15, 0.5), (15, 0.8), (5, 0.8)):
        for way in PRESSES:
            trial = partial(swing_into, force_n=force_n, way=way, speed_mps=speed_mps)
            yield f"Brisk arm at up to {speed_mps} m/s, {force_n} N grant", "touched", trial
    for force_n in (5, 15, 25):
        yield f"Brisk grip, {force_n} N grant", "held", partial(snap_shut, force_n=force_n)
    for speed in (0.05, 0.5):
        yield "Cart driven into a wall, 40 N floor", "stalled", partial(drive_cart_into_wall, speed_mps=speed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the rows whose name has this text")
    parser.add_argument("--hold-s", type=float, default=3600, help="how long the blocked gripper holds")
    arguments = parser.parse_args()
    rows: dict[str, list[Push]] = {}
    failures = []
    for (name, outcome, trial), variation in itertools.product(_trials(), variations()):
        if arguments.only in name:
            rows.setdefault(name, []).append(push := trial(variation))
            if push.steady_n > TOLERANCE * push.limit_n or push.outcomes[0] != outcome:
                failures.append(f"{trial}, {variation}: {push}")
    print("| Case | Trials | Highest steady force | Highest impact |\n|---|---|---|---|")
    for name, pushes in rows.items():
        steady_n, peak_n = max(push.steady_n for push in pushes), max(push.peak_n for push in pushes)
        print(f"| {name} | {len(pushes)} | {steady_n:.1f} N | {peak_n:.0f} N |", flush=True)
    if arguments.only in "Blocked gripper":
        print(f"\n| Gripper blocked at 25 N for {arguments.hold_s:g} s | Hottest | Held |\n|---|---|---|")
        for variant, heating in itertools.product(("12V", "7.4V"), (0.7, 1.3)):
            hottest_c, held = blocked_gripper(Variation(variant=variant, heating=heating), arguments.hold_s)
            print(f"| {variant}, heating x{heating} | {hottest_c:.0f} C | {'yes' if held else 'NO'} |")
            if not held or hottest_c >= Floors().max_temperature_c:
                failures.append(f"The blocked {variant} gripper did not last.")
    print(*failures, sep="\n", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
