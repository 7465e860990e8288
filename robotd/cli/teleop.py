"""`robotd teleop`: an arm of the robot follows a leader arm on this computer. The leader is only read."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from firmware_limits import registers
from robotd.body.calibration import scale_for
from robotd.body.calibration_file import load_calibration
from robotd.body.description_file import load_description
from robotd.bus.port import PortError, open_port
from robotd.bus.wire import Bus, read_feedback, read_registers
from robotd.client import Client, RobotError
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal import remote
from robotd.terminal.options import command
from robotd.terminal.output import say
from robotd.terminal.target import Options

_EASING_DPS = 20.0  # a third of what a stream may do
_SHORTEST_EASING_S = 0.5
_MUTE_S = 1.0
_READ_S = 0.05
_TRIES = 20
_TELL_EVERY_S = 2.0


class Leader:
    """An SO-101 leader arm, calibrated by LeRobot. Raises SetupError."""

    def __init__(self, bus: Bus, calibration: Path) -> None:
        body = load_description("so101")
        entries = load_calibration(calibration, body)
        self._bus = bus
        self._scales = {motor.id: scale_for(motor, entries[motor.name]) for motor in body.motors}
        found: dict[int, bytes] = {}
        for _ in range(_TRIES):
            if missing := [i for i in self._scales if i not in found]:
                found |= read_registers({bus: missing}, 0, registers.TORQUE + 1, time.monotonic() + _READ_S)[
                    0
                ]
        for motor in body.motors:
            who = f"The leader's {motor.name} (id {motor.id})"
            if motor.id not in found:
                raise SetupError(f"{who} does not answer. Check its power and cable, and --port.")
            if registers.homing_offset(found[motor.id]) != entries[motor.name].homing_offset:
                raise SetupError(
                    f"{who} has another homing offset than {calibration} gives. Check that --port is the "
                    "leader's and that the file is its own, or run `lerobot-calibrate` again."
                )
            if found[motor.id][registers.TORQUE]:
                raise SetupError(f"{who} holds torque, so no hand can move it. Switch the leader off and on.")

    def read(self) -> list[float] | None:
        """Five joints in degrees and the gripper from 0 to 100, or None unless all of them answered."""
        seen = read_feedback([self._bus], time.monotonic() + _READ_S)[0]
        if any(i not in seen or not 0 <= seen[i].position <= 4095 for i in self._scales):
            return None
        *joints, jaw = (scale.to_rad(seen[i].position) for i, scale in self._scales.items())
        return [*map(math.degrees, joints), self._scales[6].to_percent(jaw)]


@contextmanager
def opened(port: str, calibration: Path) -> Iterator[Leader]:
    try:
        fd = open_port("leader", port)
    except PortError as error:
        raise SetupError(f"--port: {error.problem}") from None
    try:
        yield Leader(Bus(fd, range(1, 7)), calibration)
    finally:
        os.close(fd)


class Easing:
    """The difference between the two arms at the start, which fades smoothly while the leader is followed."""

    def __init__(self, follower: Sequence[float], leader: Sequence[float]) -> None:
        self._offsets = [a - b for a, b in zip(follower, leader, strict=True)]
        self.length_s = max(_SHORTEST_EASING_S, 1.5 * max(map(abs, self._offsets)) / _EASING_DPS)

    def target(self, leader: Sequence[float], elapsed_s: float) -> list[float]:
        left = max(0.0, 1 - elapsed_s / self.length_s)
        share = left * left * (3 - 2 * left)
        return [at + share * offset for at, offset in zip(leader, self._offsets, strict=True)]


def follow(robot: Client, leader: Leader, arm: str, rate_hz: float, seconds: float | None) -> None:
    """Until Ctrl-C, or for `seconds`. Raises RobotError."""
    joints = robot.read_joints(arm)
    reply = robot.call("apply_action", action={}, dry_run=True)
    granted = reply.get("keys", {})
    if f"{arm}_arm" not in granted:
        missing = f"The {arm} arm is not in your grant. Ask the operator for it."
        raise RobotError(reply.get("code", "grant.limb"), reply["detail"] if "code" in reply else missing)
    keys = granted[f"{arm}_arm"] + granted.get(f"{arm}_gripper", [])
    easing, told, told_s = None, None, -math.inf
    with robot.stream() as stream, suppress(KeyboardInterrupt):
        began_s = heard_s = due_s = time.monotonic()
        while seconds is None or time.monotonic() - began_s < seconds:
            pose, now_s = leader.read(), time.monotonic()
            if pose is None and now_s - heard_s > _MUTE_S:
                detail = "The leader stopped answering, so the arm was braked. Check its cable and power."
                raise RobotError("teleop.mute", detail)
            if pose:
                if easing is None:
                    easing, began_s = Easing(joints.positions, pose), now_s
                    say(
                        f"The {arm} arm eases to the leader's pose over {easing.length_s:.0f} s. Ctrl-C ends."
                    )
                result = stream.send(dict(zip(keys, easing.target(pose, now_s - began_s), strict=False)))
                heard_s, limit = time.monotonic(), result.limits.get(f"{arm}_arm")
                if limit not in (None, told, "stream.speed") and now_s - told_s > _TELL_EVERY_S:
                    say(f"Held back by {limit}.")
                    told, told_s = limit, now_s
            due_s = max(due_s + 1 / rate_hz, time.monotonic())
            time.sleep(max(0.0, due_s - time.monotonic()))


@command
def teleop(
    options: Options,
    port: Annotated[str, typer.Option(help="The leader arm's serial port, on this computer.")],
    calibration: Annotated[Path, typer.Option(help="LeRobot's calibration file for the leader.")],
    arm: Annotated[str, typer.Option(help="The arm that follows.")] = "left",
    rate: Annotated[int, typer.Option(min=10, max=100, help="Targets a second.")] = 50,
    seconds: Annotated[float | None, typer.Option(min=0, help="End after this long.")] = None,
) -> int:
    """Make an arm follow a leader arm, easing in from wherever it is."""

    def work(robot: Client) -> Json:
        follow(robot, leader, arm, rate, seconds)
        return {}

    with opened(port, calibration) as leader:
        return remote.run(options, False, work, lambda _: say(f"The {arm} arm holds where it is."))
