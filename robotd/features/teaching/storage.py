"""Motions taught by hand, as files in `<state_dir>/taught/`. Everything here may wait for the disk."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from robotd.common import files
from robotd.common.errors import Refusal, SetupError

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$(?!\n)"
MAX_MOTIONS, MAX_FPS, LONGEST_S = 64, 30, 300.0  # choices, which keep each file under 1 MiB
_STILL = 1.0  # degrees, or percent of a gripper
_BRISK_DPS = 60.0  # the most that a stream moves a joint

Angle = Annotated[float, Meta(ge=-360, le=360)]
Pose = tuple[Angle, Angle, Angle, Angle, Angle, Annotated[float, Meta(ge=0, le=100)]]


class TaughtMotion(Struct, frozen=True, forbid_unknown_fields=True):
    """A stored format. Each frame is five joints in degrees, then the gripper from 0 to 100."""

    version: Literal[1]
    arm: str
    task: str
    tags: tuple[str, ...]
    created_at: float
    fps: Annotated[int, Meta(ge=1, le=MAX_FPS)]
    gripper: bool  # whether it was free, and so is replayed
    frames: Annotated[list[Pose], Meta(min_length=2)]

    @property
    def duration_s(self) -> float:
        return (len(self.frames) - 1) / self.fps

    def at(self, time_s: float) -> tuple[float, ...]:
        before = min(int(time_s * self.fps), len(self.frames) - 2)
        return _between(self.frames[before], self.frames[before + 1], min(1.0, time_s * self.fps - before))


class Verdict(Struct, frozen=True, kw_only=True):
    """`ok` is whether it can be replayed."""

    ok: bool
    problems: list[str]
    warnings: list[str]
    frames: int
    duration_s: float
    max_step_deg: float


def unusable(problem: str) -> Verdict:
    return Verdict(ok=False, problems=[problem], warnings=[], frames=0, duration_s=0.0, max_step_deg=0.0)


def judge(motion: TaughtMotion) -> Verdict:
    step_deg = max(_apart(a[:5], b[:5]) for a, b in pairwise(motion.frames))
    brisk = "Parts were taught faster than the arm may move, and will be replayed more slowly."
    return Verdict(
        ok=True,
        problems=[],
        warnings=[brisk] if step_deg * motion.fps > _BRISK_DPS else [],
        frames=len(motion.frames),
        duration_s=round(motion.duration_s, 2),
        max_step_deg=round(step_deg, 2),
    )


def evenly(times_s: Sequence[float], poses: Sequence[Pose], fps: int, keep_still: bool) -> list[Pose]:
    """Readings as frames at `fps`. Without `keep_still`, the waiting at either end is left out."""
    if len(poses) < 2:
        return []
    frames = []
    for number in range(math.ceil((times_s[-1] - times_s[0]) * fps) + 1):
        at_s = min(times_s[-1], times_s[0] + number / fps)
        after = min(bisect_right(times_s, at_s), len(poses) - 1)
        share = (at_s - times_s[after - 1]) / (times_s[after] - times_s[after - 1])
        a, b, c, d, e, f = (round(value, 2) for value in _between(poses[after - 1], poses[after], share))
        frames.append((a, b, c, d, e, f))
    for _ in range(0 if keep_still else 2):
        moved = next((i for i, frame in enumerate(frames) if _apart(frame, frames[0]) > _STILL), None)
        frames = [] if moved is None else frames[moved - 1 :][::-1]
    return frames


def _between(a: Sequence[float], b: Sequence[float], share: float) -> tuple[float, ...]:
    return tuple([x + (y - x) * share for x, y in zip(a, b, strict=True)])


def _apart(a: Sequence[float], b: Sequence[float]) -> float:
    return max([abs(x - y) for x, y in zip(a, b, strict=True)])


class MotionFolder:
    """Each method raises Refusal. Names must match `NAME`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.json") if re.match(NAME, path.stem))

    def require_room(self, name: str) -> None:
        names = self.names()
        if name in names:
            raise Refusal("teach.exists", f"`{name}` is taught already. Delete it, or choose another name.")
        if len(names) >= MAX_MOTIONS:
            raise Refusal("teach.full", f"{MAX_MOTIONS} motions are the most that are kept. Delete one.")

    def load(self, name: str) -> TaughtMotion:
        try:
            return msgspec.json.decode(files.read_text(self._known(name), "taught motion"), type=TaughtMotion)
        except (SetupError, msgspec.DecodeError, RecursionError) as error:
            why = str(error)[:200].rstrip(".")
            raise Refusal("teach.damaged", f"`{name}` cannot be read: {why}. Teach it again.") from None

    def save(self, name: str, motion: TaughtMotion) -> None:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            files.write_atomic(self._folder / f"{name}.json", msgspec.json.encode(motion))
        except (OSError, SetupError) as error:
            detail = f"`{name}` could not be saved ({error}). Free some space, then call teach_stop again."
            raise Refusal("teach.disk", detail) from None

    def delete(self, name: str) -> None:
        try:
            self._known(name).unlink()
        except OSError as error:
            raise Refusal("teach.disk", f"`{name}` could not be deleted: {error.strerror}.") from None

    def _known(self, name: str) -> Path:
        if name not in self.names():
            raise Refusal("teach.unknown", f"No motion is called `{name}`. teach_list has their names.")
        return self._folder / f"{name}.json"
