"""A calibration for every joint: from a LeRobot file, from what the servos hold, or recorded by hand.

Nothing here writes to a servo or a file, so cancelling changes neither.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from firmware_limits.floors import ARMING_SLACK_TICKS, TICKS_PER_DEGREE
from robotd.body import so101, zeros
from robotd.body.calibration import MAX_OFFSET, MAX_TICK, MotorCalibration
from robotd.body.calibration_file import load_calibration
from robotd.body.description import Description, Motor
from robotd.body.zeros import Zero
from robotd.common.errors import SetupError
from robotd.setup.chain import Chain, Table, apart
from robotd.setup.owner import Owner, Rows, confirm

Calibration = dict[str, MotorCalibration]

HEAD_POSE = "Hold the head straight and level: facing ahead, with its camera looking at the horizon."

_MIDDLE = 2047
_LEAST_TICKS = 230  # 20 degrees
_MOST_TICKS = 3900  # more is a whole turn, or comes too near the seam
# A sweep that lacks more than this of an arm joint's span leaves its zero in more doubt than is allowed.
_SHORT_DEG = 2 * zeros.MOST_DOUBT_DEG - 0.5
_IMPOSSIBLY_OVER_DEG = 45.0  # no published sweep is over by more than 18
_HEAD_DEG, _JAW_DEG = 75.0, 105.0  # cables often stop a head well short of its drawings
_POSE_DOUBT_DEG = 10.0  # A guess at how well a person holds a limp arm in an L: twice as badly as a head.


def joints(robot: Description) -> list[Motor]:
    return [motor for motor in robot.motors if motor.role != "wheel"]


def _joint(robot: Description, motor: Motor) -> str:
    """Its name on an SO-101, or empty if it is the head's."""
    names = (dict(zip(arm.motors, so101.JOINTS, strict=True)) for arm in robot.arms.values())
    return next((each[motor.name] for each in names if motor.name in each), "")


def seam_crossings(robot: Description, calibration: Calibration) -> str | None:
    crossing = [
        f"{motor.name} ({calibration[motor.name].range_min} to {calibration[motor.name].range_max})"
        for motor in joints(robot)
        if zeros.crosses_seam(robot, motor, calibration[motor.name])
    ]
    if not crossing:
        return None
    return (
        f"The range of {', '.join(crossing)} was swept across the encoder's 0/4095 seam, so its limits "
        "protect nothing and its zero is wrong."
    )


def reading(table: Table, entry: MotorCalibration) -> int:
    """The position that this servo would report with that entry's offset."""
    return (table.position + table.offset - entry.homing_offset) % 4096


def _in_servos(robot: Description, tables: Mapping[Motor, Table]) -> tuple[Calibration, set[str]]:
    """LeRobot saves its calibration in the servos too. Also the joints whose entries are not believable."""
    found = {
        motor.name: MotorCalibration(motor.id, 0, tables[motor].offset, *tables[motor].travel)
        for motor in joints(robot)
    }
    unsound = {
        motor.name
        for motor, entry in zip(joints(robot), found.values(), strict=True)
        if not 0 <= entry.range_min <= entry.range_max - _LEAST_TICKS <= MAX_TICK - _LEAST_TICKS
        or zeros.crosses_seam(robot, motor, entry)
    }
    return found, unsound.union(misplaced(robot, found, tables))


def from_servos(robot: Description, tables: Mapping[Motor, Table]) -> Calibration | None:
    """None if they do not hold a believable one."""
    found, unsound = _in_servos(robot, tables)
    return None if unsound else found | wheel_entries(robot, tables)


def sound_parts(
    robot: Description, tables: Mapping[Motor, Table], old: Calibration | None
) -> dict[str, Calibration]:
    """What the servos hold for each part that needs no new sweep. Only `old` says which jaws are mirrored."""
    found, unsound = _in_servos(robot, tables)
    unsound |= {it.motor for it in zeros.faults(robot, found, {}) if it.code == "calibration.unswept"}
    for name, entry in (old or {}).items():
        if replace(entry, drive_mode=0) == found.get(name):
            found[name] = entry
    return {
        part: {motor.name: found[motor.name] for motor in motors}
        for part, motors in parts(robot).items()
        if unsound.isdisjoint(motor.name for motor in motors)
    }


def from_files(robot: Description, source: Path | Mapping[str, Path]) -> Calibration:
    found = load_calibration(source, robot)
    if crossing := seam_crossings(robot, found):
        raise SetupError(f"{crossing} Record a new calibration.")
    return found


def misplaced(robot: Description, calibration: Calibration, tables: Mapping[Motor, Table]) -> list[str]:
    """The joints that would be outside their range, where they now are, under this calibration."""
    outside = []
    for motor in joints(robot):
        entry = calibration[motor.name]
        position = reading(tables[motor], entry)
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
    needed: float
    most: float = _MOST_TICKS
    now: int = 0
    low: int = 0
    high: int = 0

    def take(self, position: int) -> None:
        self.now += apart(position, self.start + self.now)
        self.low, self.high = min(self.low, self.now), max(self.high, self.now)

    @property
    def crossed_seam(self) -> bool:
        return self.start + self.low < 0 or self.start + self.high > MAX_TICK

    @property
    def span(self) -> int:
        return self.high - self.low


def _new_sweep(joint: str, start: int) -> Sweep:
    if joint in ("", "gripper"):  # heads differ, and some grippers are geared
        return Sweep(start, (_JAW_DEG if joint else _HEAD_DEG) * TICKS_PER_DEGREE)
    full_deg = zeros.FULL_SPAN_DEG[joint]
    return Sweep(
        start,
        (full_deg - _SHORT_DEG) * TICKS_PER_DEGREE,
        (full_deg + _IMPOSSIBLY_OVER_DEG) * TICKS_PER_DEGREE,
    )


def _entry(motor: Motor, table: Table, sweep: Sweep | None) -> MotorCalibration:
    """The offset puts the middle of an arm joint's travel at 2047, as far from the seam as it can be.

    A head has its level pose there instead: ranges that are both centred are taken to be level.
    """
    low, high = (sweep.low, sweep.high) if sweep else (-_MIDDLE, MAX_TICK - _MIDDLE)
    middle = (low + high) // 2
    if motor.role == "head":
        low, high, middle = max(low, -_MOST_TICKS // 2), min(high, _MOST_TICKS // 2), 0
    offset = apart(table.position + table.offset + middle, _MIDDLE)
    return MotorCalibration(
        motor.id, 0, max(offset, -MAX_OFFSET), _MIDDLE + low - middle, _MIDDLE + high - middle
    )


def _held_zeros(
    robot: Description, held: Mapping[Motor, Table], sweeps: Mapping[Motor, Sweep], found: Calibration
) -> dict[str, Zero]:
    """From the pose that was held, for each joint whose sweep says less."""
    return {
        motor.name: zeros.zero_at(
            motor,
            reading(table, found[motor.name]),
            so101.ROLL_ZERO_RAD if _joint(robot, motor) == "wrist_roll" else 0.0,
            zeros.HELD_DOUBT_DEG if motor.role == "head" else _POSE_DOUBT_DEG,
            zeros.HELD_BY_HAND,
        )
        for motor, table in held.items()
        if motor.role == "head"
        or (motor.role == "joint" and (motor not in sweeps or sweeps[motor].span < sweeps[motor].needed))
    }


def wheel_entries(robot: Description, tables: Mapping[Motor, Table]) -> Calibration:
    """robotd needs none, but LeRobot does, to read the same file."""
    wheels = [motor for motor in robot.motors if motor.role == "wheel"]
    return {wheel.name: MotorCalibration(wheel.id, 0, tables[wheel].offset, 0, MAX_TICK) for wheel in wheels}


def parts(robot: Description) -> dict[str, list[Motor]]:
    groups = {name: arm.motors for name, arm in robot.arms.items()}
    groups |= {"head": robot.head.motors} if robot.head else {}
    return {part: [motor for motor in robot.motors if motor.name in names] for part, names in groups.items()}


def in_words(robot: Description, part: str) -> str:
    return "the head" if part == "head" else f"the {part} arm" if len(robot.arms) > 1 else "the arm"


def record(
    owner: Owner, robot: Description, chains: Mapping[str, Chain], part: str
) -> tuple[Calibration, dict[str, Zero]]:
    motors = parts(robot)[part]
    name = in_words(robot, part)
    if part == "head":
        pose = HEAD_POSE
    else:
        pose = (
            f"Hold {name} in an L: pointing straight ahead, upper arm upright, forearm and hand level. "
            "Turn the wrist so that the moving jaw is on top, and half open it."
        )
    owner.wait(f"calibrate.middle.{part}", pose)
    middle = {motor: chains[motor.bus].table(motor.id) for motor in motors}
    sweeps = {
        motor: _new_sweep(joint, middle[motor].position)
        for motor in motors
        if (joint := _joint(robot, motor)) != "wrist_roll"
    }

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
    return found, _held_zeros(robot, middle, sweeps, found)


def _row(motor: Motor, sweep: Sweep) -> Sequence[str]:
    share = min(1.0, sweep.span / sweep.needed)
    degrees = (f"{ticks / TICKS_PER_DEGREE:+4.0f}°" for ticks in (sweep.low, sweep.now, sweep.high))
    return (
        motor.name,
        *degrees,
        ("#" * int(share * 16)).ljust(16, "."),
        "enough" if share == 1 else "more  ",
    )


def _good_enough(owner: Owner, sweeps: Mapping[Motor, Sweep]) -> bool:
    for motor, sweep in sweeps.items():
        if sweep.span > sweep.most:
            raise SetupError(
                f"{motor.name} turned {sweep.span / TICKS_PER_DEGREE:.0f} degrees, which "
                "that joint cannot. Check that its horn is screwed on and that it has the right id."
            )
    if still := [motor.name for motor, sweep in sweeps.items() if sweep.span < _LEAST_TICKS]:
        owner.say(f"{', '.join(still)} hardly moved. Carry on.", "warn")
        return False
    if short := [motor.name for motor, sweep in sweeps.items() if sweep.span < sweep.needed]:
        owner.say(
            f"{', '.join(short)} moved less than expected. It can go only as far as it was swept.", "warn"
        )
        return confirm(owner, "calibrate.short", "Did each really reach both of its ends?", False)
    return True
