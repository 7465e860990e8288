"""A head camera's fitted mount is stored against LeRobot's degrees, which a new calibration changes."""

import contextlib
import math
from collections.abc import Mapping

from robotd.body.calibration import RAD_PER_TICK, MotorCalibration
from robotd.body.description import Description, Motor
from robotd.body.zeros import Zero, zeros_of
from robotd.body.zeros_file import load_zeros
from robotd.common import features, files
from robotd.common.errors import SetupError
from robotd.setup.calibrate import Calibration, parts
from robotd.setup.session import Session


def follow(
    session: Session, robot: Description, old: Calibration, new: Calibration, held: Mapping[str, Zero]
) -> None:
    """Keep the camera pointing as it did. Call it while the file of zeros is still the old one."""
    name = session.before.get("cameras", {}).get("head", {}).get("calibration")
    motors = parts(robot).get("head", [])
    if not name or "cameras" not in features.available() or all(old[m.name] == new[m.name] for m in motors):
        return
    measured: dict[str, Zero] = {}
    with contextlib.suppress(SetupError):
        measured = load_zeros(session.zeros_path, robot, old)[0]
    then, now = zeros_of(robot, old, measured), zeros_of(robot, new, held)
    shifts_deg = [_shift_deg(m, old[m.name], then[m.name], new[m.name], now[m.name]) for m in motors]
    path, lens_file = (
        files.resolve(name, session.home.folder, "The camera's calibration"),
        features.part("cameras", "lens_file"),
    )
    if lens_file and path.exists() and (text := lens_file.shifted(path, shifts_deg)):
        session.home.write(path.with_name(f"{path.name}.old"), files.read_text(path, "camera calibration"))
        session.home.write(path, text)
        session.owner.say(
            f"{path} now follows the head's new calibration. If you took the head apart, run "
            "`robotd calibrate camera` again.",
            "note",
        )


def _shift_deg(motor: Motor, old: MotorCalibration, then: Zero, new: MotorCalibration, now: Zero) -> float:
    """The old degrees less the new, in any one pose.

    The encoder gives it exactly, unless the zeros show that the horn has been moved.
    """
    old_middle, new_middle = ((it.range_min + it.range_max) / 2 for it in (old, new))
    by_encoder, by_zeros = (
        math.remainder(motor.sign * math.degrees(ticks * RAD_PER_TICK), 360)
        for ticks in (
            math.remainder(new_middle + new.homing_offset - old_middle - old.homing_offset, 4096),
            (new_middle - now.tick) - (old_middle - then.tick),
        )
    )
    return by_encoder if abs(by_encoder - by_zeros) <= then.doubt_deg + now.doubt_deg else by_zeros
