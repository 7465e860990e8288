"""The working context of one tick, and the bookkeeping that every limb's motion shares."""

import math

from firmware_limits.latch import Cause
from firmware_limits.wishes import Wish
from robotd.body.vectors import Joints
from robotd.control.state import Job, Servo, State
from robotd.envelope.bounds import Envelope, Envelopes, World
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Grip, Outcome, Result
from robotd.envelope.robot import Robot


class Context:
    """Collects the tick's wishes, by servo name, for the filter."""

    def __init__(self, robot: Robot, envelopes: Envelopes, state: State, dt_s: float) -> None:
        self.robot = robot
        self.envelopes = envelopes
        self.state = state
        self.dt_s = dt_s  # time since the last tick, leaving out any pause of the machine
        self.wishes: dict[str, Wish] = {}
        self.results: list[Result] = []
        self.fault: Cause | None = None  # found while moving, and a reason to stop
        self.sweep_m = 0.0  # how far any part of the robot may yet be carried by the base
        self._jaws: dict[str, float] = {}

    @property
    def ceiling(self) -> Grant:
        return self.state.ceiling or self.robot.config.grant

    def servos(self, names: tuple[str, ...]) -> list[Servo]:
        return list(map(self.state.servos.__getitem__, names))

    def joints(self, arm: str) -> list[Servo]:
        """An arm's five servos, without its gripper's."""
        return list(map(self.state.servos.__getitem__, self.robot.body.arms[arm].motors[:5]))

    def angle(self, motor: str) -> float:
        return self.robot.scales[motor].to_rad(self.state.servos[motor].position)

    def jaw(self, arm: str) -> float:
        """The jaw's angle for collision checks: a grasp's reference lies inside the object."""
        measured = self._jaws.get(arm)
        if measured is None:
            measured = self._jaws[arm] = self.angle(self.robot.body.arms[arm].motors[5])
        wanted = self.state.grippers[arm].reference
        return wanted if wanted > measured else measured

    def world(self, ahead: bool) -> World:
        poses: dict[str, Joints] = {}
        for name, arm in self.state.arms.items():
            poses[name] = (*(arm.ahead if ahead else arm.reference), self.jaw(name))
        loads = {name: gripper.load for name, gripper in self.state.grippers.items() if gripper.load}
        return World(poses, self.state.pose, self.sweep_m, loads)

    def is_turn_of_resting(self, *servos: Servo) -> bool:
        """A limb with nothing to do is looked after on every fifth tick. Its health is judged on all."""
        return self.state.ticks % 5 == servos[0].id % 5 or any([servo.step for servo in servos])

    def envelope(self, job: Job) -> Envelope:
        return self.envelopes.get(job.start.grant)

    def answer(
        self, request_id: int, outcome: Outcome, code: str | None, detail: str, grip: Grip | None = None
    ) -> None:
        self.results.append(Result(request_id, outcome, detail, code, grip))

    def check_time(self, job: Job) -> None:
        start, now_s = job.start, self.state.now_s
        if start.expires_s is not None and now_s >= start.expires_s:
            end(job, "killed", "token.expired", "The caller's authority expired during the motion.")
        elif now_s >= start.deadline_s:
            end(job, "timeout", "motion.deadline", "The motion did not finish in time, and was braked.")


def end(job: Job, outcome: Outcome, code: str | None, detail: str) -> None:
    """The first reason to end a motion is the one that its caller hears."""
    job.ending = job.ending or (outcome, code, detail)


def next_rate(job: Job, length_s: float, ramp_s: float, dt_s: float, limit: float = 1.0) -> float:
    """The share of full speed for this tick: a trapezoid that comes to rest at the path's end."""
    if job.ending:
        limit = 0.0
    change, left_s = dt_s / ramp_s, length_s - job.progress_s
    landing = math.sqrt(2 * left_s / ramp_s) if left_s > 0 else 0.0
    return min(job.rate + change, landing, max(limit, job.rate - 2 * change), 1.0)
