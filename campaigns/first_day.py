"""`make first-day`: from a box of new servos to a first move, on seeded robots, with an owner who errs.

Each robot goes through set-up, commissioning and `calibrate arm` on the simulator's bench, and then moves
under the config that those wrote. Only commissioning's own daemon keeps real time.
"""

import argparse
import contextlib
import math
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path

from campaigns.harness.guide import Guide
from campaigns.harness.person import Person, daemons_in_real_time
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.envelope import messages as m
from robotd.setup import config_file
from robotd.setup.commission import commission
from robotd.setup.flow import Setup
from robotd.setup.home import Home
from robotd.setup.measure_arm import measure_arms
from robotd.setup.session import SetupOptions
from sim.bare import BarePlant
from sim.errors import SimError
from sim.found import MOST_OFF_DEG, Found
from sim.harness.bench import Bench
from sim.harness.lockstep import Lockstep
from sim.rig import Rig, Variation

CAMERA_MEDIAN_M, DRIVE_SHARE = 0.005, 0.02
_HAND_DEG, _TAPE_M, _DRIVE_M = 5.0, 0.003, 2.0
_START = (0.7, 1.92, 0.0)  # with a clear lane between the counter and the table
_TARGETS_M = ((0.22, 0.0, 0.22), (0.30, 0.08, 0.12), (0.36, -0.06, 0.25))  # y is toward the arm's own side
# A sweep starts from rest, so it is the other end that it falls short of.
_SHORT_END = {"shoulder_pan": 0, "shoulder_lift": 1, "elbow_flex": -1, "wrist_flex": -1}


@dataclass(frozen=True)
class Kit:
    """Any eight seeds in a row have every mix of wheels, voltage and the arm that the camera measures."""

    seed: int

    @property
    def robot(self) -> str:
        return ("xlerobot", "xlerobot-0.4")[self.seed % 2]

    @property
    def variant(self) -> str:
        return ("12V", "7.4V")[self.seed // 2 % 2]

    @property
    def arms(self) -> dict[str, str]:
        return dict(zip(("camera", "table"), ("left", "right")[:: (1, -1)[self.seed // 4 % 2]], strict=True))

    @property
    def batch(self) -> int:
        return (50, 100, 250)[self.seed % 3]

    @property
    def latency_s(self) -> float:
        return (0.004, 0.00034, 0.003, 0.001, 0.002)[self.seed % 5]

    def __str__(self) -> str:
        return f"{self.seed} | {self.robot} | {self.variant} | {self.batch} | {self.latency_s * 1000:g} ms"


@dataclass
class Outcome:
    kit: Kit
    errors_m: dict[str, list[float]] = field(default_factory=dict)  # at each target, by the way of measuring
    doubts_m: dict[str, list[float]] = field(default_factory=dict)
    drive_share: float = math.nan
    failure: str = ""

    def judge(self) -> None:
        for by, errors_m in self.errors_m.items():
            if any(error > doubt for error, doubt in zip(errors_m, self.doubts_m[by], strict=True)):
                raise SimError(f"By {by}, the gripper was further off than its stated doubt.")
        if not abs(self.drive_share) <= DRIVE_SHARE:
            raise SimError(f"The drive was over {DRIVE_SHARE:.0%} off.")

    def __str__(self) -> str:
        errors = [
            f"{statistics.median(self.errors_m[by]) * 1000:.1f} mm of {min(self.doubts_m[by]) * 1000:.0f}"
            if self.errors_m.get(by)
            else ""
            for by in self.kit.arms
        ]
        passed = "NO" if self.failure else "yes"
        return f"| {self.kit} | {passed} | {' | '.join(errors)} | {self.drive_share:+.2%} |"


def _from_the_box(kit: Kit, dice: random.Random) -> Rig:
    rig = Rig(
        kit.robot,
        seed=kit.seed,
        variation=Variation(variant=kit.variant, acceleration_cap=kit.batch),
        start_pose=_START,
        found=Found(kit.seed, track_m=dice.uniform(0.3, 0.45)),
    )
    rig.inject("factory_reset")
    rig.inject("usb_latency", seconds=kit.latency_s)
    rig.inject("mirror", motor=dice.choice(rig.layout.joints).name)
    return rig


@contextlib.contextmanager
def _in_hand(rig: Rig) -> Iterator[None]:
    """The scripted hands sweep all joints at once, through the cart. So meanwhile nothing is solid."""
    world, shafts = rig.plant, {name: servo.shaft for name, servo in rig.servos.items()}
    rig.plant = BarePlant(rig.layout, shafts, Variation(), _START)
    yield
    rig.plant = world
    for joint in rig.layout.joints:
        rig.inject("move_joint", motor=joint.name, angle_deg=joint.rest_deg)


def _prepare(kit: Kit, sim: Bench, home: Home, dice: random.Random) -> None:
    short_deg = {
        arm.prefix + joint: (end or dice.choice((-1, 1))) * 2 * dice.uniform(0, MOST_OFF_DEG)
        for arm in sim.rig.layout.arms
        for joint, end in _SHORT_END.items()
    }
    cart = sim.rig.world.data.joint("cart")
    start = cart.qpos.copy()

    def carry_to_the_start() -> None:
        cart.qpos[:], cart.qvel[:] = start, 0

    answers = {"robot": kit.robot, "calibrate.short": "yes", "floor.down": carry_to_the_start}
    owner = Person(
        sim, answers=answers, seed=kit.seed, hand_deg=_HAND_DEG, tape_m=_TAPE_M, short_deg=short_deg
    )
    with _in_hand(sim.rig):
        Setup(home, owner, SetupOptions([str(port) for port in sim.ports.values()], network="local")).run()
    with daemons_in_real_time(sim):
        report = commission(home, owner)
    carry_to_the_start()
    if failed := [check.detail for check in report.checks if check.level == "fail"]:
        raise SimError(" ".join(failed))
    if load_config(home.config).wheel_control != "lead":
        raise SimError(next(check.detail for check in report.checks if check.code == "wheel_control"))

    config_file.change(home, {("cameras", "head", "source"): "/dev/video0"})
    with Guide(sim, sim.rig.layout, kit.seed).filming(sim.rig) as guide:
        measure_arms(home, guide, (kit.arms["camera"],), "camera")
    measure_arms(home, Guide(sim, sim.rig.layout, kit.seed), (kit.arms["table"],), "table")


def _require(result: m.Result, what: str) -> None:
    if result.outcome != "reached":
        raise SimError(f"{what}: {result.outcome}, {result.code}. {result.detail}")


def _first_moves(rig: Rig, home: Home, outcome: Outcome) -> None:
    """Under the cautious ceiling, which allows 2 m each way from here."""
    robot = Lockstep.on(rig, load_config(home.config), (-_DRIVE_M / 2, 0.0, 0.0))
    _require(robot.enable(), "enable")
    _require(robot.do("head_to", 20, 0), "move_head")
    for by, arm in outcome.kit.arms.items():
        errors_m, doubts_m = outcome.errors_m.setdefault(by, []), outcome.doubts_m.setdefault(by, [])
        for x, y, z in _TARGETS_M:
            target = (x, y if arm == "left" else -y, z)
            _require(robot.do("arm_to_point", arm, *target), f"move_arm {arm} to {target}")
            errors_m.append(math.dist(rig.truth()["arms"][arm]["gripper_m"], target))
            doubts_m.append(robot.snapshot().arms[arm].doubt_m)
        _require(robot.do("arm_to_point", arm, *_TARGETS_M[0]), f"move_arm {arm} back")
    before = rig.truth()["base"]
    _require(robot.do("drive_to", _DRIVE_M / 2, 0.0), "move_base")
    after = rig.truth()["base"]
    outcome.drive_share = math.hypot(after["x"] - before["x"], after["y"] - before["y"]) / _DRIVE_M - 1


def first_day(seed: int) -> Outcome:
    outcome, dice = Outcome(kit := Kit(seed)), random.Random(seed)
    with tempfile.TemporaryDirectory(prefix="robotd-first-day-") as folder:
        home, rig = Home(Path(folder, "robot", "robotd.toml")), _from_the_box(kit, dice)
        try:
            with Bench(Path(folder, "servos"), rig) as sim:
                _prepare(kit, sim, home, dice)
                _first_moves(rig, home, outcome)
            outcome.judge()
        except (SetupError, SimError) as error:
            outcome.failure = str(error)
    return outcome


def _seeds(text: str) -> Sequence[int]:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default="100-119", help="one seed, or FIRST-LAST")
    parser.add_argument("--jobs", type=int, default=2, help="how many robots at once")
    arguments = parser.parse_args()
    print("| Seed | Robot | Servos | Register 85 | USB | Passed | By camera | By touches | 2 m drive |")
    print("|---" * 9 + "|", flush=True)
    outcomes = []
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        for outcome in pool.map(first_day, arguments.seeds):
            outcomes.append(outcome)
            print(outcome, flush=True)
    failed = [outcome for outcome in outcomes if outcome.failure]
    print(f"\n{len(outcomes) - len(failed)} of {len(outcomes)} passed.")
    medians_m = {}
    for by in ("camera", "table"):
        errors_m = [error for outcome in outcomes for error in outcome.errors_m.get(by, ())] or [math.nan]
        medians_m[by] = statistics.median(errors_m)
        print(
            f"By {by}, the gripper is {medians_m[by] * 1000:.1f} mm off at the median, and at most "
            f"{max(errors_m) * 1000:.1f}."
        )
    for outcome in failed:
        print(f"Seed {outcome.kit.seed}: {outcome.failure}", file=sys.stderr)
    return 0 if not failed and medians_m["camera"] <= CAMERA_MEDIAN_M else 1


if __name__ == "__main__":
    sys.exit(main())
