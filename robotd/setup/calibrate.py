"""A calibration for every joint: from a LeRobot file, from what the servos hold, or recorded by hand.

Nothing here writes to a servo or a file, so cancelling changes neither.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from firmware_limits.floors import ARMING_SLACK_TICKS, TICKS_PER_DEGREE
from robotd.body.calibration import MAX_OFFSET, MAX_TICK, MotorCalibration
from robotd.body.calibration_file import load_calibration
from robotd.body.description import Description, Motor
from robotd.body.kinematics import JOINT_LIMITS_RAD
from robotd.common.errors import SetupError
from robotd.setup.chain import Chain, Table, apart
from robotd.setup.owner import Owner, Rows, confirm

Calibration = dict[str, MotorCalibration]

_MIDDLE = 2047
_ROLL = 4
# Shares of the drawings' travel. Guess: printed stops and cables differ by less than this.
_SWEPT_SHARE, _IMPOSSIBLE_SHARE = 0.8, 1.35
_LEAST_TICKS = 230  # 20 degrees
_HEAD_TICKS = 850  # 75 degrees; cables often stop a head well short of its drawings


def joints(robot: Description) -> list[Motor]:
    return [motor for motor in robot.motors if motor.role != "wheel"]


def _drawn_ticks(robot: Description, motor: Motor) -> int | None:
    """The travel between an arm joint's stops. None for the head, and for a wrist roll, which has none."""
    for arm in robot.arms.values():
        if motor.name in arm.motors and (index := arm.motors.index(motor.name)) != _ROLL:
            low, high = JOINT_LIMITS_RAD[index]
            return round(math.degrees(high - low) * TICKS_PER_DEGREE)
    return None


def _is_roll(robot: Description, motor: Motor) -> bool:
    return motor.role == "joint" and _drawn_ticks(robot, motor) is None


def seam_crossings(robot: Description, calibration: Calibration) -> str | None:
    """A sweep across the seam reads both 0 and 4095, and so is recorded as nearly a whole turn."""
    wide = []
    for motor in joints(robot):
        entry, drawn = calibration[motor.name], _drawn_ticks(robot, motor)
        most = MAX_TICK if _is_roll(robot, motor) else drawn * _IMPOSSIBLE_SHARE if drawn else 3900
        if entry.range_max - entry.range_min > most:
            wide.append(f"{motor.name} ({entry.range_min} to {entry.range_max})")
    if not wide:
        return None
    return (
        f"The range of {', '.join(wide)} is more than the joint can turn. It was swept across the encoder's "
        "0/4095 seam, so its limits protect nothing and its zero is wrong."
    )


def from_servos(robot: Description, tables: Mapping[Motor, Table]) -> Calibration | None:
    """LeRobot saves its calibration in the servos too. None if they do not hold a believable one."""
    found = {
        motor.name: MotorCalibration(motor.id, 0, tables[motor].offset, *tables[motor].travel)
        for motor in joints(robot)
    }
    sound = all(
        0 <= entry.range_min <= entry.range_max - _LEAST_TICKS <= MAX_TICK - _LEAST_TICKS
        for entry in found.values()
    )
    if not sound or seam_crossings(robot, found) or misplaced(robot, found, tables):
        return None
    return found | wheel_entries(robot, tables)


def from_files(robot: Description, source: Path | Mapping[str, Path]) -> Calibration:
    found = load_calibration(source, robot)
    if crossing := seam_crossings(robot, found):
        raise SetupError(f"{crossing} Record a new calibration.")
    return found


def misplaced(robot: Description, calibration: Calibration, tables: Mapping[Motor, Table]) -> list[str]:
    """The joints that would be outside their range, where they now are, under this calibration."""
    outside = []
    for motor in joints(robot):
        entry, table = calibration[motor.name], tables[motor]
        position = (table.position + table.offset - entry.homing_offset) % 4096
        if not entry.range_min - ARMING_SLACK_TICKS <= position <= entry.range_max + ARMING_SLACK_TICKS:
            outside.append(motor.name)
    return outside


def lerobot_files() -> list[Path]:
    """Under sudo, they are in the home of whoever typed it."""
    home = os.path.expanduser(f"~{os.environ.get('SUDO_USER', '')}")  # noqa: PTH111
    folder = os.environ.get("HF_LEROBOT_CALIBRATION") or f"{home}/.cache/huggingface/lerobot/calibration"
    try:
        return sorted(Path(folder).glob("robots/*/*.json"))
    except OSError:
        return []


@dataclass
class Sweep:
    """Ticks from the middle pose, counted on through the seam."""

    start: int
    needed: int
    now: int = 0
    low: int = 0
    high: int = 0

    def take(self, position: int) -> None:
        self.now += apart(position, self.start + self.now)
        self.low, self.high = min(self.low, self.now), max(self.high, self.now)

    @property
    def crossed_seam(self) -> bool:
        return self.start + self.low < 0 or self.start + self.high > MAX_TICK

    def ends(self, motor: Motor) -> tuple[int, int]:
        """A range's middle is its zero. A head's stops are lopsided, so it is cut to keep zero level."""
        reach = min(-self.low, self.high)
        return (-reach, reach) if motor.role == "head" else (self.low, self.high)

    def span(self, motor: Motor) -> int:
        low, high = self.ends(motor)
        return high - low


def _entry(motor: Motor, table: Table, sweep: Sweep | None) -> MotorCalibration:
    """The offset puts the middle of the travel at 2047, as far from the seam as it can be."""
    low, high = sweep.ends(motor) if sweep else (-_MIDDLE, MAX_TICK - _MIDDLE)
    middle = (low + high) // 2
    offset = apart(table.position + table.offset + middle, _MIDDLE)
    return MotorCalibration(
        motor.id, 0, max(offset, -MAX_OFFSET), _MIDDLE + low - middle, _MIDDLE + high - middle
    )


def wheel_entries(robot: Description, tables: Mapping[Motor, Table]) -> Calibration:
    """robotd needs none, but LeRobot does, to read the same file."""
    wheels = [motor for motor in robot.motors if motor.role == "wheel"]
    return {wheel.name: MotorCalibration(wheel.id, 0, tables[wheel].offset, 0, MAX_TICK) for wheel in wheels}


def parts(robot: Description) -> dict[str, list[Motor]]:
    groups = {name: arm.motors for name, arm in robot.arms.items()}
    groups |= {"head": robot.head.motors} if robot.head else {}
    return {part: [motor for motor in robot.motors if motor.name in names] for part, names in groups.items()}


def record(owner: Owner, robot: Description, chains: Mapping[str, Chain], part: str) -> Calibration:
    motors = parts(robot)[part]
    if part == "head":
        name, pose = "the head", "Point the head straight ahead, and level."
    else:
        name = f"the {part} arm" if len(robot.arms) > 1 else "the arm"
        pose = (
            f"Hold {name} in an L: pointing straight ahead, upper arm upright, forearm and hand level. "
            "Turn the wrist so that the moving jaw is on top, and half open it."
        )
    owner.wait(f"calibrate.middle.{part}", pose)
    middle = {motor: chains[motor.bus].table(motor.id) for motor in motors}
    sweeps = {}
    for motor in motors:
        if not _is_roll(robot, motor):
            drawn = _drawn_ticks(robot, motor)
            sweeps[motor] = Sweep(middle[motor].position, int(drawn * _SWEPT_SHARE) if drawn else _HEAD_TICKS)

    def sample() -> Rows:
        for motor, sweep in sweeps.items():
            sweep.take(chains[motor.bus].table(motor.id).position)
        return [
            ("joint", "least", "now", "most", "swept", ""),
            *(_row(m, sweep) for m, sweep in sweeps.items()),
        ]

    rest = "" if part == "head" else " The wrist's roll needs no sweep. Then fold the arm and let it rest."
    while True:
        owner.watch(
            f"calibrate.sweep.{part}", f"Move each joint of {name} gently to both of its ends.{rest}", sample
        )
        if _good_enough(owner, sweeps):
            break
    found = {motor.name: _entry(motor, middle[motor], sweeps.get(motor)) for motor in motors}
    if crossed := [motor.name for motor, sweep in sweeps.items() if sweep.crossed_seam]:
        owner.say(
            f"{', '.join(crossed)} crossed the encoder's 0/4095 seam. New offsets move it away.", "note"
        )
    return found


def _row(motor: Motor, sweep: Sweep) -> Sequence[str]:
    share = min(1.0, sweep.span(motor) / sweep.needed)
    degrees = (f"{ticks / TICKS_PER_DEGREE:+4.0f}°" for ticks in (sweep.low, sweep.now, sweep.high))
    return (
        motor.name,
        *degrees,
        ("#" * int(share * 16)).ljust(16, "."),
        "enough" if share == 1 else "more  ",
    )


def _good_enough(owner: Owner, sweeps: Mapping[Motor, Sweep]) -> bool:
    for motor, sweep in sweeps.items():
        most = sweep.needed / _SWEPT_SHARE * _IMPOSSIBLE_SHARE if motor.role != "head" else 3900
        if sweep.high - sweep.low > most:
            raise SetupError(
                f"{motor.name} turned {(sweep.high - sweep.low) / TICKS_PER_DEGREE:.0f} degrees, which "
                "that joint cannot. Check that its horn is screwed on and that it has the right id."
            )
    if still := [motor.name for motor, sweep in sweeps.items() if sweep.span(motor) < _LEAST_TICKS]:
        owner.say(f"{', '.join(still)} hardly moved, or not to both sides. Carry on.", "warn")
        return False
    if short := [motor.name for motor, sweep in sweeps.items() if sweep.span(motor) < sweep.needed]:
        owner.say(
            f"{', '.join(short)} moved less than expected. A short sweep puts a joint's zero off.", "warn"
        )
        return confirm(owner, "calibrate.short", "Did each really reach both of its ends?", False)
    return True
