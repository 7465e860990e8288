"""`make endurance`: simulated hours of ordinary work on robots whose friction is 1 to 3 times the usual.

Nothing is in any robot's way, so every stop and every motion that does not arrive is a false one, unless
a servo has truly overheated. Exits 1 on any that is false.
"""

import argparse
import math
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from robotd.common.errors import Refusal
from robotd.envelope import messages as m
from sim.found import Found
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from sim.rig import Variation

_ARMS = {"left": 1, "right": -1}  # which way is outward
_CLEAR_FLOOR_M = ((1.0, 1.5), (0.9, 1.4))
_TRULY_HOT_C = 62
_FRAME_S = 0.03


@dataclass
class Tally:
    hours: float = 0.0
    warmest_c: float = 0.0
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    false: list[str] = field(default_factory=list)


class Worker:
    def __init__(self, seed: int, friction: float) -> None:
        self.chance, self.tally = random.Random(seed), Tally()
        body, variant = ("xlerobot", "xlerobot-0.4")[seed % 2], ("12V", "12V", "7.4V")[seed % 3]
        self.label = f"Seed {seed}, {body}, {variant}, friction {friction:.1f}"
        variation = Variation(variant=variant, friction=friction)
        self.robot = Lockstep(body, seed=seed, found=Found(seed=seed), variation=variation)
        if seed % 4 > 1:
            self.robot.rig.inject("carpet")
            self.label += ", carpet"
        self._judge("enable", self.robot.enable())

    def work(self, hours: float) -> Tally:
        robot, chores = self.robot, (self._reach, self._drive, self._follow, self._wait, self._stop)
        while robot.now_s < hours * 3600 and len(self.tally.false) < 20:
            self.chance.choices(chores, (10, 4, 3, 2, 0.3))[0]()
            heat_c = max(servo.drive.temperature_c for servo in robot.rig.servos.values())
            self.tally.warmest_c = max(self.tally.warmest_c, heat_c)
            if cause := robot.state.latch.cause:
                self.tally.outcomes["stop", cause.code] += 1
                if cause.code == "servo.hot" and heat_c >= _TRULY_HOT_C:
                    robot.run(300)
                else:
                    self._false(f"stopped ({cause.code}): {cause.detail}")
                self._recover()
            robot.results.clear()
        self.tally.hours = robot.now_s / 3600
        return self.tally

    def _false(self, what: str) -> None:
        self.tally.false.append(f"{self.label}, at {self.robot.now_s:.0f} s: {what}")

    def _judge(self, kind: str, result: m.Result) -> None:
        self.tally.outcomes[kind, result.code or result.outcome] += 1
        if result.outcome != "reached" and not self.robot.state.latch.cause:
            self._false(f"{kind} {result.outcome} ({result.code}): {result.detail}")

    def _together(self, *calls: tuple[object, ...]) -> None:
        """A random target that the planner refuses is counted, and left out."""
        robot, started = self.robot, {}
        for method, *args in calls:
            try:
                plan = robot.plan(str(method), *args)
            except Refusal as refusal:
                self.tally.outcomes[str(method), f"not planned ({refusal.code})"] += 1
            else:
                started[robot.start(plan.motion, plan.timeout_s)] = str(method)
        for request, method in started.items():
            self._judge(method, robot.wait(request))

    def _point(self, arm: str) -> tuple[float, float, float]:
        """On the arm's own side, so that the two never meet."""
        between = self.chance.uniform
        return between(0.2, 0.4), _ARMS[arm] * between(0.0, 0.2), between(0.08, 0.32)

    def _reach(self) -> None:
        chance = self.chance
        arms = chance.sample(list(_ARMS), chance.randint(1, 2))
        look = ("head_to", chance.uniform(-70, 70), chance.uniform(-20, 60))
        self._together(look, *[("arm_to_point", arm, *self._point(arm)) for arm in arms])
        self._together(*[("gripper_to", arm, chance.uniform(5, 90)) for arm in arms])

    def _drive(self) -> None:
        """With the arms wherever they were left. The pose is then set anew, as a marker would set it."""
        robot, chance = self.robot, self.chance
        self._together(("drive_to", *(chance.uniform(*span) for span in _CLEAR_FLOOR_M)))
        robot.run(0.5)
        base = robot.rig.truth()["base"]
        robot.wait(robot.send(m.SetPose, base["x"], base["y"], base["heading"]))

    def _follow(self) -> None:
        """A hand that moves to and fro between two points."""
        robot, arm = self.robot, self.chance.choice(list(_ARMS))
        ends, period_s = (self._point(arm), self._point(arm)), self.chance.uniform(4, 8)
        for frame in range(300):
            share = (1 - math.cos(math.tau * frame * _FRAME_S / period_s)) / 2
            action = {
                f"{arm}_arm_ee.{axis}": a + (b - a) * share for axis, a, b in zip("xyz", *ends, strict=True)
            }
            with suppress(Refusal):
                stream(robot, action, robot.grant)
            robot.run(_FRAME_S)
        robot.run(2)
        ended = [it for it in robot.results.values() if it.outcome in ("stalled", "timeout")]
        ended = [it for it in ended if it.code != m.LAPSED]
        self.tally.outcomes["stream", ended[0].code or "" if ended else "followed"] += 1
        if ended:
            self._false(f"a stream {ended[0].outcome} ({ended[0].code}): {ended[0].detail}")

    def _wait(self) -> None:
        self.robot.run(self.chance.uniform(2, 40))

    def _stop(self) -> None:
        """Somebody stops a drive, and lets the robot go on."""
        robot = self.robot
        robot.begin("drive_to", *(self.chance.uniform(*span) for span in _CLEAR_FLOOR_M))
        robot.run(self.chance.uniform(0.5, 4))
        robot.estop()
        for _ in range(30):
            robot.run(0.05)
            if unconfirmed := robot.snapshot().unconfirmed:
                self._false(f"a healthy stop left {unconfirmed} unconfirmed")
                break
        self._recover()

    def _recover(self) -> None:
        self.robot.run(1)
        self.robot.reset()
        self._judge("enable", self.robot.enable())


def shift(seed: int, friction: float, hours: float) -> Tally:
    return Worker(seed, friction).work(hours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=8, help="in all")
    parser.add_argument("--robots", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0, help="of the first robot")
    parser.add_argument("--jobs", type=int, help="robots that run at once; by default one for each core")
    arguments = parser.parse_args()
    count, total = arguments.robots, Tally()
    frictions = [1 + 2 * robot / max(1, count - 1) for robot in range(count)]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        seeds = range(arguments.seed, arguments.seed + count)
        for tally in pool.map(partial(shift, hours=arguments.hours / count), seeds, frictions):
            print(
                f"{tally.hours:.2f} hours, up to {tally.warmest_c:.0f} C.", *tally.false, sep="\n", flush=True
            )
            total.hours += tally.hours
            total.outcomes += tally.outcomes
            total.false += tally.false
    for kind in sorted({kind for kind, _ in total.outcomes}):
        ends = [f"{number} {end}" for (of, end), number in total.outcomes.most_common() if of == kind]
        print(f"{kind}: {', '.join(ends)}")
    print(f"{total.hours:.2f} simulated hours, {len(total.false)} false stops or stalls.")
    return 1 if total.false else 0


if __name__ == "__main__":
    sys.exit(main())
