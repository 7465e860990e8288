"""What a daemon leaves for the next one: whether the robot was stopped and why, and where it stood.

The gateway writes `<state_dir>/runtime.json`; `robotd run` reads it. A halt may have no gateway to tell
that the pose is lost, so it leaves an empty file beside that one.
"""

import os
from pathlib import Path
from typing import Literal

import msgspec

from firmware_limits.latch import Cause, State
from robotd.common.files import write_atomic
from robotd.common.processes import boot_id
from robotd.envelope.messages import Pose

_FILE, _POSE_LOST = "runtime.json", "pose-lost"


class SavedState(msgspec.Struct, frozen=True, kw_only=True):
    """`enabled` is saved before enabling, so that a daemon which dies leaves it behind as evidence."""

    version: Literal[1] = 1
    boot_id: str
    state: State
    cause: Cause | None
    pose: Pose
    driving: bool  # the pose was changing, so it cannot be carried on


def pose_lost_path(state_dir: Path) -> Path:
    """It counts for this boot only, as any pose does."""
    return state_dir / f"{_POSE_LOST}.{boot_id()}"


def save(state_dir: Path, saved: SavedState) -> None:
    """Blocks on the disk. Raises OSError, leaving the previous file whole."""
    write_atomic(state_dir / _FILE, msgspec.json.encode(saved))
    if not saved.pose.known:
        for mark in state_dir.glob(f"{_POSE_LOST}.*"):
            mark.unlink(missing_ok=True)


def recall(state_dir: Path, start_pose: tuple[float, float, float] | None) -> tuple[Cause | None, Pose]:
    """The stop, if any, and the pose that a starting daemon inherits."""
    cause, pose = _read(state_dir, start_pose)
    return cause, Pose() if os.path.lexists(pose_lost_path(state_dir)) else pose


def _read(state_dir: Path, start_pose: tuple[float, float, float] | None) -> tuple[Cause | None, Pose]:
    at_boot = Pose(*start_pose, known=True) if start_pose else Pose()
    path = state_dir / _FILE
    try:
        saved = msgspec.json.decode(path.read_bytes(), type=SavedState)
        if min(saved.pose.uncertainty_m, saved.pose.uncertainty_rad) < 0:
            raise ValueError("its uncertainty is negative")
    except FileNotFoundError:
        return None, at_boot
    except (OSError, ValueError, RecursionError) as error:
        detail = (
            f"{path} cannot be read ({error}), so an earlier stop may be lost. Check the robot, then reset."
        )
        return Cause("daemon.state_lost", detail), Pose()

    cause = saved.cause
    if cause is None and saved.state != "disabled":
        cause = Cause(
            "daemon.died", "The daemon ended without stopping the robot. Check the robot, then reset."
        )
    if saved.boot_id != boot_id():
        return cause, at_boot
    # `driving` is saved after the base sets off, so an enabled robot may have gone before the disk was told.
    return cause, Pose() if saved.driving or saved.state == "enabled" else saved.pose
