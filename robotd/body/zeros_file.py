"""The file of measured zeros, in format 1. LeRobot's calibration file is never changed for them."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from robotd.body.calibration import MAX_TICK, MotorCalibration
from robotd.body.description import Description
from robotd.body.zeros import UNKNOWN_DEG, Calibration, Zero
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable

ZEROS = "zeros.json"

_Doubt = Annotated[float, Meta(ge=0, le=UNKNOWN_DEG)]


class _Joint(Struct, omit_defaults=True):
    tick: Annotated[float, Meta(ge=-MAX_TICK, le=2 * MAX_TICK)]  # a joint's zero may lie beyond its sweep
    doubt_deg: _Doubt
    method: Annotated[str, Meta(pattern=r"^[\w ,-]{1,60}$(?!\n)")]
    calibration: tuple[int, int, int]
    link_doubt_deg: _Doubt | None = None


class _File(Struct):
    version: Literal[1]
    joints: dict[str, _Joint]


def load_zeros(
    path: Path, description: Description, calibration: Calibration
) -> tuple[dict[str, Zero], list[str]]:
    """The zeros that still hold, by motor, and warnings. Without a file there are none. Raises SetupError.

    A joint is often calibrated again because its horn was moved, so its old zero is never carried over.
    """
    joints = _read(path)
    marks = {
        it.name: _mark(calibration[it.name]) for it in description.motors if it.role in ("joint", "head")
    }
    stale = [name for name, it in joints.items() if it.calibration != marks.get(name)]
    zeros = {
        name: Zero(it.tick, it.doubt_deg, it.method, it.link_doubt_deg)
        for name, it in joints.items()
        if name not in stale
    }
    warning = (
        f"{files.describe('zeros', path)}: the zero of {printable(', '.join(stale), 400)} was measured under "
        "another calibration, and is not used. Run `robotd calibrate arm` for an arm, or `robotd setup` for "
        "the head."
    )
    return zeros, [warning] if stale else []


def require_readable(path: Path) -> None:
    """Raises SetupError for a file that `save_zeros` could not add to."""
    _read(path)


def save_zeros(
    path: Path,
    zeros: Mapping[str, Zero],
    calibration: Calibration,
    write: Callable[[Path, str], object] | None = None,
) -> None:
    """Add zeros that were measured under this calibration, and keep those others that it still fits.

    Raises SetupError, having changed nothing.
    """
    joints = {
        name: it
        for name, it in _read(path).items()
        if name in calibration and it.calibration == _mark(calibration[name])
    }
    for name, zero in zeros.items():
        tick, doubt_deg = round(float(zero.tick), 3), round(float(zero.doubt_deg), 3)
        link_deg = None if zero.link_doubt_deg is None else round(float(zero.link_doubt_deg), 3)
        joints[name] = _Joint(tick, doubt_deg, zero.method, _mark(calibration[name]), link_deg)
    document = msgspec.to_builtins(_File(1, joints))
    files.convert(document, _File, "The measured zeros are not credible")
    (write or _write)(path, msgspec.json.format(msgspec.json.encode(document)).decode() + "\n")


def _mark(entry: MotorCalibration) -> tuple[int, int, int]:
    return entry.homing_offset, entry.range_min, entry.range_max


def _read(path: Path) -> dict[str, _Joint]:
    try:
        return files.load(path, _File, "zeros").joints if os.path.lexists(path) else {}
    except SetupError as error:
        raise SetupError(
            f"{error}\nIf that cannot be put right, move it away. Then run `robotd setup` for the head's "
            "zeros, and `robotd calibrate arm` for an arm's."
        ) from None


def _write(path: Path, text: str) -> None:
    try:
        files.write_atomic(path.resolve(), text.encode(), 0o644)
    except OSError as error:
        raise SetupError(
            f"{path} cannot be written: {error.strerror}. Put that right, and try again."
        ) from None
