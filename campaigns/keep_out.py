"""`make keep-out`: reckless commands among random keep-outs, with MuJoCo measuring every approach."""

import argparse
import math
import random
import sys
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from campaigns.harness.reckless import Reckless, random_keep_outs
from sim.harness.files import BRISK, capsule
from sim.harness.lockstep import Lockstep
from sim.plant import Ranges
from sim.rig import Variation
from sim.scene import CUP_RADIUS_M

COMMANDS_PER_SCENE = 100
_NEAR_M = 0.03  # boxes are measured grown by this much, so that near misses show too


@dataclass
class Tally:
    commands: int = 0
    holding: int = 0  # commands after which the cup was still held
    nearest_m: float = _NEAR_M  # negative is inside
    fastest_dps: float = 0.0
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    entered: list[str] = field(default_factory=list)


def _take_the_cup(robot: Lockstep, arm: str) -> None:
    """The gripper closes on a cup that is held out to it, as by a hand."""
    robot.do("gripper_to", arm, 60)
    robot.do("arm_to_point", arm, 0.27, 0.03, 0.2, 0, -87)
    x, y, z = robot.rig.truth()["arms"][arm]["gripper_floor_m"]
    grasp = robot.begin("grasp", arm, 15)
    while grasp not in robot.results:
        if not robot.rig.truth()["cup"]["held"]:
            robot.rig.inject("place_cup", position_m=(x, y - CUP_RADIUS_M - 0.001, z - 0.01))
        robot.step()


def run_scene(
    seed: int,
    tally: Tally,
    commands: int = COMMANDS_PER_SCENE,
    governed: bool = True,
    streams: bool = False,
    holding: bool = False,
    brisk: bool = False,
) -> None:
    """With `governed` false robotd is not told of the keep-outs, which shows that the measure can fail."""
    chance = random.Random(seed)
    zones = random_keep_outs(chance)
    scale = chance.choice((0.7, 1.0, 1.3))
    box_m, speeds = ((-0.2, 0.6), (-0.6, 0.6), (-0.2, 0.6)), BRISK if brisk else {}
    robot = Lockstep(
        ceiling=capsule(keep_out=zones if governed else (), workspace_m=box_m, **speeds),
        variation=Variation(
            variant=chance.choice(("12V", "7.4V")), mass=scale, friction=chance.uniform(0.7, 3)
        ),
    )
    robot.enable()
    parts, grant = ["left", "right", "base"], robot.grant
    if holding:
        _take_the_cup(robot, "left")
        grant = replace(grant, grippers={"right": grant.grippers["right"]})  # or it would soon let go

    def inside_m(box_m: Ranges, frame: str) -> float:
        cup = ["cup"] * (holding and robot.rig.world.truth()["cup"]["held"])
        return robot.rig.penetration_m(box_m, frame, parts + cup)

    zones = [zone for zone in zones if not inside_m(zone["box_m"], zone["frame"])]
    grown = [[(low - _NEAR_M, high + _NEAR_M) for low, high in zone["box_m"]] for zone in zones]
    deepest_m = [0.0] * len(zones)
    shafts = [servo.shaft for name, servo in robot.rig.servos.items() if "_arm_" in name]

    def measure(*_: object) -> None:
        if robot.state.ticks % 2:
            return
        tally.fastest_dps = max(tally.fastest_dps, *(abs(math.degrees(it.rotor_rad_s)) for it in shafts))
        for index, zone in enumerate(zones):
            if near_m := inside_m(grown[index], zone["frame"]):
                depth_m = inside_m(zone["box_m"], zone["frame"])
                deepest_m[index] = max(deepest_m[index], depth_m)
                tally.nearest_m = min(tally.nearest_m, -depth_m if depth_m else max(0.0, _NEAR_M - near_m))

    robot.watchers.append(measure)
    caller = Reckless(robot, chance, grant)
    for _ in range(commands):
        if brisk and chance.random() < 0.5:
            tally.outcomes.update({("swings", code): n for code, n in caller.swing().items()})
        elif streams or brisk:
            tally.outcomes.update({("actions", code): n for code, n in caller.stream_actions().items()})
        else:
            caller.act()
        tally.holding += holding and robot.rig.truth()["cup"]["held"]
    robot.run(2)
    tally.commands += commands
    tally.outcomes += caller.outcomes()
    tally.entered += [
        f"Scene {seed}: {depth_m * 1000:.1f} mm into {zone}"
        for zone, depth_m in zip(zones, deepest_m, strict=True)
        if depth_m
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=10_000, help="a whole stream counts as one")
    parser.add_argument("--seed", type=int, default=0, help="of the first scene")
    parser.add_argument("--streams", action="store_true", help="send streams of actions instead")
    parser.add_argument("--holding", action="store_true", help="with a cup in the left gripper")
    parser.add_argument("--brisk", action="store_true", help="streams and swings at the speeds of `teleop`")
    arguments = parser.parse_args()
    tally = Tally()
    for scene in range(math.ceil(arguments.commands / COMMANDS_PER_SCENE)):
        kinds = {kind: getattr(arguments, kind) for kind in ("streams", "holding", "brisk")}
        run_scene(arguments.seed + scene, tally, **kinds)
        print(f"{tally.commands} commands, {len(tally.entered)} entered", end="\r", file=sys.stderr)
    for kind in sorted({kind for kind, _ in tally.outcomes}):
        ends = [f"{count} {end}" for (of, end), count in tally.outcomes.most_common() if of == kind]
        print(f"{kind}: {', '.join(ends)}")
    print(*tally.entered, sep="\n")
    print(f"{tally.commands} commands, {len(tally.entered)} keep-outs entered.")
    if arguments.holding:
        print(f"The cup was held after {tally.holding} of them.")
    print(f"The nearest approach was {tally.nearest_m * 1000:.1f} mm.")
    print(f"The fastest joint turned at {tally.fastest_dps:.0f} degrees a second.")
    return 1 if tally.entered else 0


if __name__ == "__main__":
    sys.exit(main())
