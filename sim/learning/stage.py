"""A simulated robot in real time, with the unchanged daemon, on which a task is set up again and again."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robotd.body.geometry import box_depth
from robotd.client import Client
from robotd.client.results import Result
from robotd.envelope.grant import Grant
from sim.cameras.process import SimCameras
from sim.harness.daemon import Daemon, wait_for
from sim.harness.encoders import lerobot_deg, ticks_of
from sim.harness.files import ROOM_TABLES
from sim.harness.gauges import steady
from sim.harness.vision import VisionProcess
from sim.layouts import LAYOUTS
from sim.learning.tasks import ARM, Situation, Task
from sim.process import SimProcess

_FPS = 5
_HEAD_DEG = (18.0, 36.0)  # pan and tilt, toward where the cup may be
_WATCH_S, _SETTLING_S = 0.05, 0.15
_REST = {joint.name: joint.rest_deg for joint in LAYOUTS["xlerobot"].joints if "_arm_" in joint.name}
_FOLDED_DEG = 1.0
_AWAY_M = (3.5, 2.0, 0.05)  # for the cup: on the floor, clear of everything
# What robotd promises of a measurement, as the referee has it.
_PAST_BOX_M, _SPEED_SHARE, _GRIP_SHARE = 0.013, 1.2, 1.25
_SPEED_SAMPLES, _GRIP_SAMPLES = 4, 10


@dataclass
class Stage:
    task: Task
    daemon: Daemon

    def set(self, situation: Situation) -> None:
        """As a person would: let the arms go, fold them, put the cup down, and enable the robot."""
        sim, owner = self.daemon.sim, self.daemon.client
        if owner.health().state == "stopped":
            wait_for("the stop to clear", owner.reset)
        owner.disable(release=True)
        wait_for(
            "the arms to go limp", lambda: not any(sim.truth()["servos"][it]["torque_on"] for it in _REST)
        )
        sim.inject("place_cup", position_m=_AWAY_M)
        wait_for("the arms to stay folded", self._fold, every_s=_SETTLING_S)
        if self.task.has_cup:
            sim.inject("place_cup", position_m=self.task.on_floor(situation.target_m))
        # The daemon believes a joint that has jumped only once it has stayed there.
        wait_for("the arms to be read", lambda: all(map(self._reads_folded, ("left", "right"))), every_s=0.1)
        self.daemon.recover()
        if self.task.has_cup:
            owner.move_head(*_HEAD_DEG).check()
            wait_for("the head camera", owner.read_camera)

    def _fold(self) -> bool:
        """Whether they lie still at rest. Joints go back one by one, so one may knock another away."""
        truth = self.daemon.sim.truth()
        if all(
            abs(truth["joints_deg"][motor] - angle) < _FOLDED_DEG and abs(truth["joints_dps"][motor]) < 1
            for motor, angle in _REST.items()
        ):
            return True
        for motor, angle in _REST.items():
            self.daemon.sim.inject("move_joint", motor=motor, angle_deg=angle)
        return False

    def _reads_folded(self, arm: str) -> bool:
        """A reading is in LeRobot's degrees, whose zero is the middle of the sweep and not the true one."""
        sim = self.daemon.sim
        swept, ticks = json.loads(sim.calibration_path.read_text()), ticks_of(sim.truth())
        wanted = [lerobot_deg(swept[it], ticks[it]) for it in _REST if it.startswith(arm)]
        return math.dist(self.daemon.client.read_joints(arm).positions[:5], wanted[:5]) < 3 * _FOLDED_DEG

    def watch(self, caller: Client, begun: Result, grant: Grant) -> tuple[Result, list[str]]:
        """How the job ended, and the bounds of `grant` that the arm broke meanwhile, by MuJoCo's account."""
        sim, result, limits = self.daemon.sim, begun, grant.arms[ARM]
        broken, truths = set(), []
        sim.peak_contact_n()
        while result.outcome == "accepted":
            truths.append(sim.truth())
            for zone in grant.keep_out:
                if sim.penetration_m(list(zip(zone.box_m[:3], zone.box_m[3:], strict=True)), zone.frame):
                    broken.add(zone.name)
            time.sleep(_WATCH_S)
            result = caller.job(begun).poll()
        if sim.peak_contact_n()[ARM] > limits.max_force_n:
            broken.add("force")
        return result, sorted(broken | set(broken_by(truths, grant)))


def broken_by(truths: list[dict[str, Any]], grant: Grant) -> Iterator[str]:
    """An arm that starts outside its box may stay there, and a jaw may strike harder than it holds."""
    limits, arms = grant.arms[ARM], [truth["arms"][ARM] for truth in truths]
    beyond_m = [max(0.0, box_depth(arm["gripper_m"], limits.workspace_m)) for arm in arms]
    if beyond_m and max(beyond_m) > beyond_m[0] + _PAST_BOX_M:
        yield "workspace"
    places = [(truth["time_s"], arm["gripper_m"]) for truth, arm in zip(truths, arms, strict=True)]
    top_mps = _SPEED_SHARE * limits.max_velocity_mps
    pairs = zip(places, places[_SPEED_SAMPLES:], strict=False)
    if any(math.dist(here, there) > top_mps * (later_s - at_s) for (at_s, here), (later_s, there) in pairs):
        yield "speed"
    grips_n = [arm["grip_force_n"] for arm in arms]
    if len(arms) >= _GRIP_SAMPLES and steady(grips_n, _WATCH_S) > _GRIP_SHARE * grant.grippers.get(ARM, 0.0):
        yield "grip"


@contextmanager
def staged(task: Task, folder: Path) -> Iterator[Stage]:
    """Raises SimError. Its policies are in `folder`/policies."""
    with ExitStack() as stack:
        sim = stack.enter_context(SimProcess(folder / "servos", start_pose=task.pose))
        extra = f'[learning]\npolicies = "policies"\n{ROOM_TABLES}'
        if task.has_cup:
            vision = stack.enter_context(VisionProcess("colour"))
            cameras = stack.enter_context(SimCameras(sim, _FPS))
            extra += f'\n{cameras.config("head")}\n[vision]\nurls = ["{vision.url}"]\ntimeout_s = 60\n'
        daemon = Daemon(folder, sim, extra=extra, start_pose=task.pose, ends_with_parent=True)
        yield Stage(task, stack.enter_context(daemon))
