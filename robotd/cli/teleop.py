"""`robotd teleop`: the robot's arms follow leader arms on this computer. A leader is only read."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from firmware_limits import registers
from robotd.body.calibration import scale_for
from robotd.body.calibration_file import load_calibration
from robotd.body.description_file import load_description
from robotd.bus.port import PortError, open_port
from robotd.bus.wire import Bus, read_feedback, read_registers
from robotd.client import Client, LimitedFrames, Result, RobotError
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal import remote
from robotd.terminal.options import command
from robotd.terminal.output import UsageError, say
from robotd.terminal.target import Options

_EASING_DPS = 20.0  # slow enough to watch, and to stop
_SHORTEST_EASING_S = 0.5
_ARMS = ("left", "right")
_MUTE_S = 1.0
_READ_S = 0.05
_TRIES = 20
_TELL_EVERY_S = 2.0


class Leader:
    """An SO-101 leader arm, calibrated by LeRobot. Raises SetupError."""

    def __init__(self, bus: Bus, calibration: Path) -> None:
        body = load_description("so101")
        entries = load_calibration(calibration, body)
        self.bus = bus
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

    def pose(self, seen: Mapping[int, registers.Feedback]) -> list[float] | None:
        """Five joints in degrees and the gripper from 0 to 100, or None unless all of them answered."""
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
        try:
            leader = Leader(Bus(fd, range(1, 7)), calibration)
        except SetupError as error:
            raise SetupError(f"--port {port}: {error}") from None
        yield leader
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


class _Pair:
    """An arm and its leader. Raises RobotError."""

    def __init__(self, robot: Client, arm: str, leader: Leader, granted: Mapping[str, list[str]]) -> None:
        self.leader, self._arm = leader, arm
        self._start = robot.read_joints(arm).positions
        if f"{arm}_arm" not in granted:
            raise RobotError("grant.limb", f"The {arm} arm is not in your grant. Ask the operator for it.")
        self._keys = granted[f"{arm}_arm"] + granted.get(f"{arm}_gripper", [])
        self._easing: Easing | None = None
        self._began_s = 0.0
        self._mute_s: float | None = None  # since when
        self._told: str | None = None
        self._told_s = -math.inf

    def action(self, seen: Mapping[int, registers.Feedback], now_s: float) -> dict[str, float]:
        """Empty if the leader missed this read."""
        if (pose := self.leader.pose(seen)) is None:
            self._mute_s = self._mute_s or now_s
            if now_s - self._mute_s > _MUTE_S:
                detail = f"The {self._arm} arm's leader stopped answering, so the robot was braked."
                raise RobotError("teleop.mute", f"{detail} Check its cable and power.")
            return {}
        self._mute_s = None
        if self._easing is None:
            self._easing, self._began_s = Easing(self._start, pose), now_s
            length_s = self._easing.length_s
            say(f"The {self._arm} arm eases to its leader's pose over {length_s:.0f} s. Ctrl-C ends.")
        return dict(zip(self._keys, self._easing.target(pose, now_s - self._began_s), strict=False))

    def tell(self, result: Result, now_s: float) -> None:
        limit = result.limits.get(f"{self._arm}_arm")
        if limit not in (None, self._told, "stream.speed") and now_s - self._told_s > _TELL_EVERY_S:
            say(f"The {self._arm} arm is held back by {limit}.")
            self._told, self._told_s = limit, now_s


def follow(robot: Client, leaders: Mapping[str, Leader], rate_hz: float, seconds: float | None) -> None:
    """Until Ctrl-C, or for `seconds`. The leaders are read at once, for one action. Raises RobotError."""
    reply = robot.call("apply_action", action={}, dry_run=True)
    if "code" in reply:
        raise RobotError(reply["code"], reply["detail"])
    pairs = [_Pair(robot, arm, leader, reply["keys"]) for arm, leader in leaders.items()]
    buses, frames = [pair.leader.bus for pair in pairs], LimitedFrames()
    try:
        with robot.stream() as stream, suppress(KeyboardInterrupt):
            began_s = due_s = time.monotonic()
            while seconds is None or time.monotonic() - began_s < seconds:
                readings, now_s = read_feedback(buses, time.monotonic() + _READ_S), time.monotonic()
                action: dict[str, float] = {}
                for pair, seen in zip(pairs, readings, strict=True):
                    action |= pair.action(seen, now_s)
                if action:
                    frames.add(result := stream.send(action))
                    for pair in pairs:
                        pair.tell(result, now_s)
                due_s = max(due_s + 1 / rate_hz, time.monotonic())
                time.sleep(max(0.0, due_s - time.monotonic()))
    finally:
        if summary := frames.summary():
            say(summary)


def paired(
    ports: Sequence[str], calibrations: Sequence[Path], arms: Sequence[str]
) -> dict[str, tuple[str, Path]]:
    """Each arm's port and calibration. Raises UsageError."""
    if len(ports) > len(_ARMS):
        raise UsageError("A robot has at most two arms. Give --port once or twice.")
    arms = arms or _ARMS[: len(ports)]
    if not len(ports) == len(calibrations) == len(arms):
        raise UsageError("Give one --calibration for each --port, in the same order, and likewise any --arm.")
    if len(set(arms)) < len(arms):
        raise UsageError(f"Two leaders cannot both lead the {arms[0]} arm. Give another --arm.")
    if len(set(map(os.path.realpath, ports))) < len(ports):
        raise UsageError("Both leaders have the same --port. Give each its own.")
    return dict(zip(arms, zip(ports, calibrations, strict=True), strict=True))


@command
def teleop(
    options: Options,
    port: Annotated[list[str], typer.Option(help="A leader arm's serial port. Give it twice for two.")],
    calibration: Annotated[list[Path], typer.Option(help="LeRobot's calibration file for each leader.")],
    arm: Annotated[
        list[str] | None, typer.Option(help="The arm that follows each.", show_default="left, then right")
    ] = None,
    rate: Annotated[int, typer.Option(min=10, max=100, help="Targets a second.")] = 50,
    seconds: Annotated[float | None, typer.Option(min=0, help="End after this long.")] = None,
) -> int:
    """Make one arm or both follow leader arms, easing in from wherever they are."""
    with ExitStack() as stack:
        given = paired(port, calibration, arm or ())
        leaders = {name: stack.enter_context(opened(*leader)) for name, leader in given.items()}

        def work(robot: Client) -> Json:
            follow(robot, leaders, rate, seconds)
            return {}

        holding = [f"The {name} arm holds where it is." for name in leaders]
        return remote.run(options, False, work, lambda _: say(*holding))
