"""LeRobot's calibration files."""

import os
from collections.abc import Mapping
from typing import Any

from robotd.body.calibration import MAX_OFFSET, MAX_TICK, MotorCalibration
from robotd.body.description import Description, Motor
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest

_RECALIBRATE = "Run `lerobot-calibrate` again"


def load_calibration(
    source: str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]], description: Description
) -> dict[str, MotorCalibration]:
    """One file for the whole robot, or one per part (an arm's name, "head" or "base"), by motor name.

    Wheels need no calibration, and have an entry only where a file gives one. Raises SetupError.
    """
    motors = {motor.name: motor for motor in description.motors}
    if not isinstance(source, Mapping):
        return _load_file(source, motors, motors, description.name)
    parts = {name: arm.motors for name, arm in description.arms.items()}
    if description.head:
        parts["head"] = description.head.motors
    if description.base:
        parts["base"] = description.base.motors
    for part in source:
        if part not in parts:
            raise SetupError(
                f"`calibration.{printable(part)}` is not a part of {description.name}. {suggest(part, parts)}"
            )
    found: dict[str, MotorCalibration] = {}
    for part, names in parts.items():
        if part in source:
            own = {name: motors[name] for name in names}
            # LeRobot calibrates a lone arm or base without the prefix that the whole robot gives it.
            prefix = names[-1].removesuffix("gripper") if part in description.arms else f"{part}_"
            short = {name.removeprefix(prefix): motor for name, motor in own.items()}
            found |= _load_file(source[part], own, short, description.name)
        elif part != "base":
            raise SetupError(f'`calibration.{part}` is missing. Add {part} = "FILE" to [calibration].')
    return found


def calibration_warnings(calibration: Mapping[str, MotorCalibration], description: Description) -> list[str]:
    return [
        f"calibration: {motor.name} has drive_mode 1, which LeRobot's degrees ignore, and so do robotd's. "
        f"If it turns the wrong way, put `signs = {{ {motor.name} = -1 }}` under [body] in the config."
        for motor in description.motors
        if motor.role in ("joint", "head") and motor.sign == 1 and calibration[motor.name].drive_mode
    ]


def _load_file(
    path: str | os.PathLike[str], motors: dict[str, Motor], short: dict[str, Motor], robot: str
) -> dict[str, MotorCalibration]:
    label = files.describe("calibration", path)
    document = files.load(path, dict[str, Any], "calibration")
    if "motor_names" in document or isinstance(document.get("homing_offset"), list):
        raise SetupError(
            f"{label} is in LeRobot's old format, with a list for each field, whose offsets are not stored "
            f"in the servos. {_RECALIBRATE} with a current LeRobot."
        )
    found = {}
    for key, entry in files.convert(document, dict[str, MotorCalibration], label).items():
        motor = motors.get(key) or short.get(key)
        if motor is None:
            raise SetupError(
                f"{label}: `{printable(key)}` is not a motor that {robot} expects in this file. "
                f"{suggest(key, short)} Check `robot` in the config too; files for single arms go in a "
                "[calibration] table."
            )
        if motor.name in found:
            raise SetupError(f"{label}: {motor.name} is given twice, with and without its prefix. Keep one.")
        if fault := _fault(entry, motor, robot):
            raise SetupError(f"{label}: {key} {fault}")
        found[motor.name] = entry
    if missing := [key for key, motor in short.items() if motor.name not in found and motor.role != "wheel"]:
        raise SetupError(f"{label} has no entry for {', '.join(missing)}. {_RECALIBRATE} for this robot.")
    return found


def _fault(entry: MotorCalibration, motor: Motor, robot: str) -> str | None:
    low, high = entry.range_min, entry.range_max
    if entry.id != motor.id:
        return (
            f'has id {entry.id}, but on {robot} it is id {motor.id} of bus "{motor.bus}". Check `robot` in '
            "the config, or describe your ids in a description file."
        )
    if entry.drive_mode not in (0, 1):
        return f"has drive_mode {entry.drive_mode}. It must be 0 or 1."
    if abs(entry.homing_offset) > MAX_OFFSET:
        return f"has homing_offset {entry.homing_offset}; a servo holds ±{MAX_OFFSET}. {_RECALIBRATE}."
    for key, tick in (("range_min", low), ("range_max", high)):
        if not 0 <= tick <= MAX_TICK:
            return f"has {key} {tick}, outside 0-{MAX_TICK}. {_RECALIBRATE}, starting from the middle pose."
    if low == high:
        return (
            f"has range_min and range_max both {low}, which switches the servo's own limits off. "
            f"{_RECALIBRATE}, and move this joint through its whole range."
        )
    if low > high:
        return f"has range_min {low} above range_max {high}. {_RECALIBRATE}."
    return None
