"""`make arm-zeros`: `robotd calibrate arm` on seeded robots, judged by where the gripper truly is."""

import argparse
import contextlib
import math
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from campaigns.harness.guide import Guide
from robotd.body import kinematics
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.envelope.robot import Robot
from robotd.setup.home import Home
from robotd.setup.measure_arm import WAYS, measure_arms
from sim import geometry
from sim.found import Found
from sim.harness.bench import Bench
from sim.harness.files import write_config
from sim.rig import Rig

TARGET_M = 0.005  # at the median, with the camera
_ROBOTS = {
    "camera": ("xlerobot", "xlerobot-0.4"),
    "table": ("xlerobot", "xlerobot-0.4", "so101", "lekiwi"),
}
_CAMERA = '[cameras.head]\nsource = "camera"\n'  # in the config's folder, where there is none


class Judged(NamedTuple):
    errors_deg: list[float]
    doubts_deg: list[float]
    misses_m: list[float]  # over the workspace
    worst_share: float  # of the doubt that the daemon has in the same pose

    @property
    def honest(self) -> bool:
        pairs = zip(self.errors_deg, self.doubts_deg, strict=True)
        return self.worst_share <= 1 and all(abs(error) <= doubt for error, doubt in pairs)


@contextlib.contextmanager
def unmeasured(folder: Path, robot: str, found: Found, camera: bool = False) -> Iterator[tuple[Bench, Home]]:
    """A robot with LeRobot's calibration, no measured zero, and perhaps a camera that nobody calibrated."""
    with Bench(folder / "servos", Rig(robot, camera, found=found)) as sim:
        layout, extra = sim.rig.layout, _CAMERA * camera
        path = write_config(
            folder, sim.ports, sim.calibration_path, robot=robot, extra=extra, layout=layout, zeros=False
        )
        yield sim, Home(path)


def judge(sim: Bench, home: Home, arm: str) -> Judged:
    """What the daemon now makes of each reading, against the truth."""
    robot = Robot(load_config(home.config))
    motors = robot.config.description.arms[arm].motors[:5]
    true_zeros = sim.rig.layout.zeros()
    errors = [math.remainder(robot.scales[name].to_rad(true_zeros[name]), math.tau) for name in motors]
    dice, shares = random.Random(0), []
    misses: list[float] = []
    while len(misses) < 200:
        true = [dice.uniform(*limits) for limits in kinematics.JOINT_LIMITS_RAD[:5]]
        x, y, z = place = geometry.to_arm_frame(true)
        if 0.05 <= x <= 0.47 and abs(y) <= 0.35 and 0 <= z <= 0.5:
            believed = [angle + error for angle, error in zip(true, errors, strict=True)]
            misses.append(math.dist(kinematics.tip(believed), place))
            shares.append(misses[-1] / robot.doubts[arm].tip_m(believed))
    doubts = [robot.zeros[name].doubt_deg for name in motors]
    return Judged(list(map(math.degrees, errors)), doubts, misses, max(shares))


def another_camera(seed: int) -> Any:
    """One that differs from the drawings and the config, in its lens and its bracket."""
    dice = random.Random(f"camera {seed}")
    fov_deg, shift_m = dice.uniform(43, 75), [dice.uniform(-0.01, 0.01) for _ in range(3)]
    twist = [dice.uniform(-0.02, 0.02) for _ in range(4)]

    def alter(camera: Any) -> None:
        camera.fovy[0], camera.pos[:], quat = fov_deg, camera.pos + shift_m, camera.quat + twist
        camera.quat[:] = quat / math.hypot(*quat)

    return alter


def _trial(seed: int, by: str) -> Iterator[tuple[Judged, float]]:
    robot, found = _ROBOTS[by][seed % len(_ROBOTS[by])], Found(seed, zeros_off_deg=25)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        sim, home = stack.enter_context(unmeasured(Path(folder), robot, found, by == "camera"))
        guide = Guide(sim, sim.rig.layout, seed)
        if by == "camera":
            stack.enter_context(guide.filming(sim.rig, another_camera(seed)))
        for arm, measured in measure_arms(home, guide, by=by).items():
            it = judge(sim, home, arm)
            joints = " ".join(f"{e:+5.1f}/{d:.1f}" for e, d in zip(it.errors_deg, it.doubts_deg, strict=True))
            print(
                f"{seed:4} {robot:12} {arm:5} {joints}  {statistics.median(it.misses_m) * 1000:4.1f} mm, "
                f"said {measured.typical_m * 1000:4.1f}{'' if it.honest else '  OUTSIDE ITS DOUBT'}",
                flush=True,
            )
            yield it, measured.typical_m


def main() -> int:
    parser = argparse.ArgumentParser(prog="make arm-zeros", description=__doc__)
    parser.add_argument("--robots", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1000, help="of the first robot")
    parser.add_argument("--by", choices=WAYS, action="append")
    args, passed = parser.parse_args(), True
    for by in args.by or WAYS:
        print(f"By {by}: each joint's error/doubt in degrees, and the gripper's median error")
        arms: list[tuple[Judged, float]] = []
        refused = 0
        for seed in range(args.seed, args.seed + args.robots):
            try:
                arms += _trial(seed, by)
            except SetupError as error:
                print(f"{seed:4} refused: {error}")
                refused += 1
        if not arms:
            return 1
        medians = [statistics.median(it.misses_m) for it, _ in arms]
        median_m = statistics.median(miss for it, _ in arms for miss in it.misses_m)
        said_m = statistics.median(said for _, said in arms)
        honest = sum(it.honest for it, _ in arms)
        print(
            f"{args.robots - refused} of {args.robots} robots measured, and {honest} of {len(arms)} arms "
            f"within their doubt. The gripper errs by {median_m * 1000:.1f} mm at the median, and the worst "
            f"arm's by {max(medians) * 1000:.1f}. The command said to expect {said_m * 1000:.1f}."
        )
        passed &= not refused and honest == len(arms) and (by == "table" or median_m <= TARGET_M)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
