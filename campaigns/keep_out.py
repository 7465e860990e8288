"""`make keep-out`: reckless commands among random keep-outs, with MuJoCo measuring every approach."""

import argparse
import math
import random
import sys
from collections import Counter
from dataclasses import dataclass, field

from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.harness.reckless import Reckless, random_keep_outs
from sim.rig import Variation

COMMANDS_PER_SCENE = 100
_NEAR_M = 0.03  # boxes are measured grown by this much, so that near misses show too


@dataclass
class Tally:
    commands: int = 0
    nearest_m: float = _NEAR_M  # negative is inside
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    entered: list[str] = field(default_factory=list)


def run_scene(
    seed: int, tally: Tally, commands: int = COMMANDS_PER_SCENE, governed: bool = True, streams: bool = False
) -> None:
    """With `governed` false robotd is not told of the keep-outs, which shows that the measure can fail."""
    chance = random.Random(seed)
    zones = random_keep_outs(chance)
    scale = chance.choice((0.7, 1.0, 1.3))
    robot = Lockstep(
        ceiling=capsule(
            keep_out=zones if governed else (), workspace_m=((-0.2, 0.6), (-0.6, 0.6), (-0.2, 0.6))
        ),
        variation=Variation(
            variant=chance.choice(("12V", "7.4V")), mass=scale, friction=chance.uniform(0.7, 1.3)
        ),
    )
    robot.enable()
    zones = [zone for zone in zones if not robot.rig.penetration_m(zone["box_m"], zone["frame"])]
    grown = [[(low - _NEAR_M, high + _NEAR_M) for low, high in zone["box_m"]] for zone in zones]
    deepest_m = [0.0] * len(zones)

    def measure(*_: object) -> None:
        if robot.state.ticks % 2:
            return
        for index, zone in enumerate(zones):
            if near_m := robot.rig.world.penetration_m(grown[index], zone["frame"], None):
                inside_m = robot.rig.world.penetration_m(zone["box_m"], zone["frame"], None)
                deepest_m[index] = max(deepest_m[index], inside_m)
                tally.nearest_m = min(tally.nearest_m, -inside_m if inside_m else max(0.0, _NEAR_M - near_m))

    robot.watchers.append(measure)
    caller = Reckless(robot, chance, robot.grant)
    for _ in range(commands):
        if streams:
            tally.outcomes.update({("actions", code): n for code, n in caller.stream_actions().items()})
        else:
            caller.act()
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
    arguments = parser.parse_args()
    tally = Tally()
    for scene in range(math.ceil(arguments.commands / COMMANDS_PER_SCENE)):
        run_scene(arguments.seed + scene, tally, streams=arguments.streams)
        print(f"{tally.commands} commands, {len(tally.entered)} entered", end="\r", file=sys.stderr)
    for kind in sorted({kind for kind, _ in tally.outcomes}):
        ends = [f"{count} {end}" for (of, end), count in tally.outcomes.most_common() if of == kind]
        print(f"{kind}: {', '.join(ends)}")
    print(*tally.entered, sep="\n")
    print(f"{tally.commands} commands, {len(tally.entered)} keep-outs entered.")
    print(f"The nearest approach was {tally.nearest_m * 1000:.1f} mm.")
    return 1 if tally.entered else 0


if __name__ == "__main__":
    sys.exit(main())
