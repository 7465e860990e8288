"""The recent past of the limbs and the cameras, from which rows are taken at even times."""

from collections import deque
from collections.abc import Iterable, Sequence
from math import degrees
from typing import NamedTuple

from robotd.body.calibration import to_degrees
from robotd.client.readings import HEAD_KEYS, JOINTS
from robotd.common.errors import Refusal
from robotd.envelope.messages import Snapshot
from robotd.features.learning.policies.manifest import BASE_KEYS
from robotd.features.learning.recording.messages import Row

# Snapshots come every 50 ms. Across a longer gap than this, a row would be a guess.
LONGEST_GAP_S = 0.5


class _Sample(NamedTuple):
    time_s: float
    state: list[float]
    action: list[float]


class Timeline:
    def __init__(self, keys: Sequence[str], cameras: Iterable[str]) -> None:
        self._keys = keys
        self._samples: deque[_Sample] = deque()
        self._pictures: dict[str, deque[tuple[float, bytes]]] = {name: deque() for name in cameras}
        self._last_jpegs: list[bytes] = []
        self.repeats = 0  # pictures that stand in more than one row, as from a slow camera

    def observe(self, snapshot: Snapshot) -> None:
        state, action = _measured(snapshot), _commanded(snapshot)
        later = not self._samples or snapshot.time_s > self._samples[-1].time_s
        if later and all(key in state for key in self._keys):
            wanted = [action.get(key, state[key]) for key in self._keys]
            self._samples.append(_Sample(snapshot.time_s, [state[key] for key in self._keys], wanted))

    def see(self, camera: str, time_s: float, jpeg: bytes) -> None:
        self._pictures[camera].append((time_s, jpeg))

    @property
    def newest_s(self) -> float | None:
        """Of the limbs."""
        return self._samples[-1].time_s if self._samples else None

    def row(self, time_s: float, next_s: float) -> Row | None:
        """None until all of it is known. Rows must be taken in order. Raises Refusal.

        Its action is what was commanded by the time of the next row, so that it leads to that row's state.
        """
        seen = all(pictures and pictures[-1][0] >= time_s for pictures in self._pictures.values())
        if not seen or self.newest_s is None or self.newest_s < next_s:
            return None
        while len(self._samples) > 2 and self._samples[1].time_s <= time_s:
            self._samples.popleft()
        jpegs = []
        for pictures in self._pictures.values():
            while len(pictures) > 1 and abs(pictures[1][0] - time_s) <= abs(pictures[0][0] - time_s):
                pictures.popleft()
            jpegs.append(pictures[0][1])
        self.repeats += sum(new is old for new, old in zip(jpegs, self._last_jpegs, strict=False))
        self._last_jpegs = jpegs
        return Row(self._at(time_s).state, self._at(next_s).action, jpegs)

    def _at(self, time_s: float) -> _Sample:
        index = next(index for index, sample in enumerate(self._samples) if sample.time_s >= time_s)
        before, after = self._samples[max(0, index - 1)], self._samples[index]
        gap_s = after.time_s - before.time_s
        if gap_s > LONGEST_GAP_S:
            raise gap()
        share = (time_s - before.time_s) / gap_s if gap_s else 0.0

        def blend(old: list[float], new: list[float]) -> list[float]:
            return [a + (b - a) * share for a, b in zip(old, new, strict=True)]

        return _Sample(time_s, blend(before.state, after.state), blend(before.action, after.action))


def gap() -> Refusal:
    detail = f"A limb had no reading for over {LONGEST_GAP_S:g} s. See `robotd status`, and record again."
    return Refusal("reading.stale", detail)


def _measured(snapshot: Snapshot) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, arm in snapshot.arms.items():
        if arm.fresh:
            values |= _arm(name, to_degrees(arm.joints_rad, arm.offsets_rad), arm.gripper_percent)
    if (head := snapshot.head) and head.fresh:
        values |= zip(HEAD_KEYS, to_degrees((head.pan_rad, head.tilt_rad), head.offsets_rad), strict=True)
    if (base := snapshot.base) and base.fresh:
        values |= _base(base.vx, base.vy, base.omega)
    return values


def _commanded(snapshot: Snapshot) -> dict[str, float]:
    if (commands := snapshot.commands) is None:
        return {}
    head_deg = to_degrees(commands.head_rad, snapshot.head.offsets_rad) if snapshot.head else []
    values = dict(zip(HEAD_KEYS, head_deg, strict=False))
    for name, arm in snapshot.arms.items():
        values |= _arm(name, to_degrees(arm.reference_rad, arm.offsets_rad), commands.grippers_percent[name])
    return values | _base(*commands.twist) if commands.twist else values


def _arm(name: str, angles_deg: Sequence[float], gripper: float) -> dict[str, float]:
    values = (*angles_deg, gripper)
    return {f"{name}_arm_{joint}.pos": value for joint, value in zip(JOINTS, values, strict=True)}


def _base(vx: float, vy: float, omega: float) -> dict[str, float]:
    return dict(zip(BASE_KEYS, (vx, vy, degrees(omega)), strict=True))
