"""The zeros that set-up takes from poses which the owner holds."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from robotd.body import zeros
from robotd.body.description import Description
from robotd.body.zeros import Zero
from robotd.body.zeros_file import load_zeros, save_zeros
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.setup import calibrate
from robotd.setup.calibrate import Calibration
from robotd.setup.chain import Chain
from robotd.setup.session import Session


def of_head(
    session: Session,
    robot: Description,
    chains: Mapping[str, Chain],
    calibration: Calibration,
    held: Mapping[str, Zero],
) -> dict[str, Zero]:
    """A head's stops are lopsided, so only the owner can show where level is. It must be limp."""
    owner, known = session.owner, dict(held)
    with contextlib.suppress(SetupError):  # they may be those of the robot that this config was for
        known |= load_zeros(session.zeros_path, robot, calibration)[0]
    if not robot.head or known.keys() >= set(robot.head.motors) or not owner.attended:
        return {}
    owner.wait("calibrate.middle.head", calibrate.HEAD_POSE)
    return {
        motor.name: Zero(
            calibrate.reading(chains[motor.bus].table(motor.id), calibration[motor.name]),
            zeros.HELD_DOUBT_DEG,
            zeros.HELD_BY_HAND,
        )
        for motor in calibrate.parts(robot)["head"]
    }


def earlier(session: Session, robot: Description, calibration: Calibration) -> dict[str, Zero]:
    """Those that were measured under this calibration, whether they are in use or only in the copy."""
    found: dict[str, Zero] = {}
    for path in (_copy(session.zeros_path), session.zeros_path):
        with contextlib.suppress(SetupError):
            found |= load_zeros(path, robot, calibration)[0]
    return found


def _copy(path: Path) -> Path:
    return path.with_name(f"{path.name}.bak")


def save(session: Session, held: Mapping[str, Zero], calibration: Calibration) -> None:
    """Zeros that this calibration outdates are left only in a copy of the file."""
    home, path = session.home, session.zeros_path
    before = files.read_text(path, "zeros") if path.exists() else None
    if held or before:
        save_zeros(path, held, calibration, home.write)
    if before and files.read_text(path, "zeros") != before:
        home.write(_copy(path), before)
