"""One scene, played on the bare bus or through the daemon."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firmware_limits import registers, writes
from robotd.client import Result
from sim.demos.physics.scenes import FORCE_N, Command, Drive, Jaw, Reach, Scene
from sim.harness.daemon import Daemon, running
from sim.harness.files import capsule
from sim.harness.gauges import steady
from sim.process import SimClient
from sim.rig import Rig

_WATCH_S, _EVERY_S = 4.0, 0.02
_BASE_MPS = 0.12
_WHEEL_TICKS_PER_S = 3000  # the most that XLeRobot's own driver sends


@dataclass
class Trace:
    times_s: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    peak: float = 0.0
    sustained: float = 0.0  # for a depth, any moment counts

    def sample(self, time_s: float, scene: Scene, world: Rig | SimClient) -> None:
        value: Any
        if scene.keep_out:
            value = 1000 * world.penetration_m(scene.keep_out["box_m"], scene.keep_out["frame"])
        else:
            value = world.truth()
            for key in scene.force:
                value = value[key]
        self.times_s.append(time_s)
        self.values.append(value)

    def finish(self, scene: Scene, world: Rig | SimClient) -> "Trace":
        self.peak = self.sustained = max(self.values)
        if scene.force:
            # An impact is over between two samples, so the simulator keeps its own peak.
            self.peak = max(self.peak, world.peak_contact_n()[scene.force[-2]])
            self.sustained = steady(self.values, _EVERY_S)
        return self


def ungoverned(scene: Scene) -> Trace:
    """Goals go to the servos as they are, at the factory's torque limit."""
    rig, trace = Rig(**scene.world), Trace()
    for wheel in rig.layout.wheels:
        write_bare(rig, wheel.name, registers.MODE, b"\x01")
    for joint in rig.layout.joints:
        write_bare(rig, joint.name, registers.TORQUE, b"\x01")
    for command in scene.before:
        _send_bare(rig, command, ticks_per_s=700)
        rig.step(2.5)
    rig.peak_contact_n()
    _send_bare(rig, scene.command, ticks_per_s=0)
    for step in range(round(_WATCH_S / _EVERY_S)):
        if isinstance(scene.command, Drive) and step == round(scene.command.seconds / _EVERY_S):
            for wheel in rig.layout.wheels:
                write_bare(rig, wheel.name, registers.GOAL_SPEED, writes.word(0))
        rig.step(_EVERY_S)
        trace.sample(step * _EVERY_S, scene, rig)
    return trace.finish(scene, rig)


def _send_bare(rig: Rig, command: Command, ticks_per_s: int) -> None:
    if isinstance(command, Drive):
        for wheel in rig.layout.wheels:
            speed = writes.from_signed(round(wheel.forward * _WHEEL_TICKS_PER_S), 15)
            write_bare(rig, wheel.name, registers.GOAL_SPEED, writes.word(speed))
        return
    if isinstance(command, Reach):
        goals = {f"left_arm_{name}": angle for name, angle in command.joints.items()}
    else:
        goals = {"left_arm_gripper": -10 + 1.1 * command.position}
    for motor, angle in goals.items():
        goal = round(rig.joint(motor).ticks(angle))
        write_bare(rig, motor, registers.GOAL, b"".join(map(writes.word, (goal, 0, ticks_per_s))))


def write_bare(rig: Rig, motor: str, address: int, data: bytes) -> None:
    joint = rig.joint(motor)
    rig.buses[joint.bus].exchange(writes.sync_write(address, {joint.id: data}))
    rig.step(0.002)


def governed(scene: Scene, folder: Path) -> tuple[Trace, Result]:
    """Also returns robotd's last word on the command."""
    zones = [scene.keep_out] if scene.keep_out else []
    grant = capsule(force_n=FORCE_N, grip_n=FORCE_N, base_mps=_BASE_MPS, keep_out=zones)
    trace = Trace()
    with (
        running(folder, scene.world, ceiling=grant, start_pose=scene.start_pose) as daemon,
        ThreadPoolExecutor(1) as caller,
    ):
        for command in scene.before:
            _call(daemon, command).check()
        daemon.sim.peak_contact_n()
        answer, began_s = caller.submit(_call, daemon, scene.command), time.monotonic()
        while (elapsed_s := time.monotonic() - began_s) < _WATCH_S or not answer.done():
            trace.sample(elapsed_s, scene, daemon.sim)
            time.sleep(_EVERY_S - elapsed_s % _EVERY_S)
        return trace.finish(scene, daemon.sim), answer.result()


def _call(daemon: Daemon, command: Command) -> Result:
    robot = daemon.client
    if isinstance(command, Reach):
        # Callers' degrees are LeRobot's, and both runs must ask for the same true pose.
        errors = {
            joint.name: joint.zero_error_deg for joint in daemon.sim.layout.joints if not joint.is_wheel
        }
        return robot.move_arm_joints(
            {name: angle + errors[f"left_arm_{name}"] for name, angle in command.joints.items()}
        )
    if isinstance(command, Jaw):
        return robot.set_gripper(command.position) if command.position else robot.grasp_arm(1000)
    answers, end_s = [], time.monotonic() + command.seconds
    while time.monotonic() < end_s:
        answers.append(robot.set_base_velocity(vx=10))
        time.sleep(0.05)
    return next((answer for answer in answers if not answer.ok), answers[-1])
