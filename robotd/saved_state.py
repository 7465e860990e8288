"""What a daemon leaves for the next one: whether the robot was stopped and why, and where it stood.

The gateway writes `<state_dir>/runtime.json`; `robotd run` reads it.
"""

from pathlib import Path
from typing import Literal

import msgspec

from firmware_limits.latch import Cause, State
from robotd.control.messages import Pose
from robotd.files import write_atomic

_FILE = "runtime.json"


class SavedState(msgspec.Struct, frozen=True, kw_only=True):
    """`enabled` is saved before enabling, so that a daemon which dies leaves it behind as evidence."""

    version: Literal[1] = 1
    boot_id: str
    state: State
    cause: Cause | None
    pose: Pose
    driving: bool  # the pose was changing, so it cannot be carried on


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def save(state_dir: Path, saved: SavedState) -> None:
    """Blocks on the disk. Raises OSError, leaving the previous file whole."""
    write_atomic(state_dir / _FILE, msgspec.json.encode(saved))


def recall(state_dir: Path, start_pose: tuple[float, float, float] | None) -> tuple[Cause | None, Pose]:
    """The stop, if any, and the pose that a starting daemon inherits."""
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
    return cause, Pose() if saved.driving else saved.pose
