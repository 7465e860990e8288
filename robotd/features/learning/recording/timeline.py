"""The recent past of the limbs and the cameras, from which rows are taken at even times."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from math import degrees
from typing import NamedTuple

from robotd.common.errors import Refusal
from robotd.envelope.messages import Commands, Sample
from robotd.envelope.robot import Robot
from robotd.features.learning.keys import keys_by_part
from robotd.features.learning.policies.manifest import BASE_KEYS
from robotd.features.learning.recording.messages import Row

# Control reads every servo on every tick. Across a longer gap than this, a row would be a guess.
LONGEST_GAP_S = 0.5
# Across this one, a joint at a hand's usual 1,300°/s² may be 0.4° from the straight line.
DOUBTFUL_GAP_S = 0.05


class _Reading(NamedTuple):
    time_s: float
    state: float
    action: float


class Timeline:
    """A frame's time falls between two ticks, and is weighted between them.

    The nearer tick alone would be up to 5 ms off, which at a hand's speed is a degree of jitter.
    """

    def __init__(self, robot: Robot, keys: Sequence[str], cameras: Iterable[str]) -> None:
        self._robot, self._parts = robot, keys_by_part(robot.body)
        self._readings: dict[str, deque[_Reading]] = {key: deque() for key in keys}
        self._pictures: dict[str, deque[tuple[float, bytes]]] = {name: deque() for name in cameras}
        self._last_jpegs: list[bytes] = []
        self.repeats = 0  # pictures that stand in more than one row, as from a slow camera
        self.doubtful = 0  # rows that fell in a gap between readings

    def observe(self, sample: Sample) -> None:
        """A lost reply leaves a gap in that servo's readings alone."""
        actions = dict(self._commanded(sample.commands)) if sample.commands else {}
        for key, state in self._measured(sample):
            past = self._readings.get(key)
            if past is not None and (not past or sample.time_s > past[-1].time_s):
                past.append(_Reading(sample.time_s, state, actions.get(key, state)))

    def see(self, camera: str, time_s: float, jpeg: bytes) -> None:
        self._pictures[camera].append((time_s, jpeg))

    @property
    def newest_s(self) -> float | None:
        """Up to when every limb is known."""
        every = self._readings.values()
        return min(past[-1].time_s for past in every) if all(every) else None

    def row(self, time_s: float, next_s: float) -> Row | None:
        """None until all of it is known. Rows must be taken in order. Raises Refusal.

        Its action is what was commanded by the time of the next row, so that it leads to that row's state.
        """
        seen = all(pictures and pictures[-1][0] >= time_s for pictures in self._pictures.values())
        if not seen or (newest_s := self.newest_s) is None or newest_s < next_s:
            return None
        jpegs = []
        for pictures in self._pictures.values():
            while len(pictures) > 1 and abs(pictures[1][0] - time_s) <= abs(pictures[0][0] - time_s):
                pictures.popleft()
            jpegs.append(pictures[0][1])
        self.repeats += sum(new is old for new, old in zip(jpegs, self._last_jpegs, strict=False))
        self._last_jpegs = jpegs
        now = [_advance(past, time_s) for past in self._readings.values()]
        self.doubtful += any(gap_s > DOUBTFUL_GAP_S for _, gap_s in now)
        then = [_advance(past, next_s) for past in self._readings.values()]
        return Row([it.state for it, _ in now], [it.action for it, _ in then], jpegs)

    def _measured(self, sample: Sample) -> Iterator[tuple[str, float]]:
        robot = self._robot
        readings = dict(zip(robot.motors, sample.readings, strict=True))
        for key, motor in self._motors():
            if (ticks := readings[motor]) is not None:
                yield key, self._in_lerobots_units(motor, robot.scales[motor].to_rad(ticks))
        speeds = [speed for wheel in robot.wheels if (speed := readings[wheel]) is not None]
        if len(speeds) == len(robot.wheels):
            yield from self._base(speeds)

    def _commanded(self, commands: Commands) -> Iterator[tuple[str, float]]:
        robot, head = self._robot, self._robot.body.head
        angles = [
            angle
            for arm, jaw in zip(commands.arms_rad, commands.jaws_rad, strict=True)
            for angle in (*arm, jaw)
        ]
        for motor, ticks in zip(head.motors if head else (), commands.head_ticks, strict=True):
            angles.append(robot.scales[motor].to_rad(ticks))
        for (key, motor), angle in zip(self._motors(), angles, strict=True):
            yield key, self._in_lerobots_units(motor, angle)
        yield from self._base(commands.wheels_ticks_per_s or [0.0] * len(robot.wheels))

    def _motors(self) -> Iterator[tuple[str, str]]:
        """Each joint's key and motor: the arms', and then the head's."""
        body = self._robot.body
        for name, arm in body.arms.items():
            yield from zip(self._parts[name], arm.motors, strict=True)
        if body.head:
            yield from zip(self._parts["head"], body.head.motors, strict=True)

    def _in_lerobots_units(self, motor: str, angle_rad: float) -> float:
        scale = self._robot.scales[motor]
        if self._robot.motors[motor].role == "gripper":
            return scale.to_percent(angle_rad)
        return degrees(angle_rad - scale.offset_rad)

    def _base(self, ticks_per_s: Sequence[float]) -> Iterator[tuple[str, float]]:
        if self._robot.drive:
            vx, vy, omega = self._robot.drive.to_twist(ticks_per_s)
            yield from zip(BASE_KEYS, (vx, vy, degrees(omega)), strict=True)


def gap() -> Refusal:
    detail = f"A limb had no reading for over {LONGEST_GAP_S:g} s. See `robotd status`, and record again."
    return Refusal("reading.stale", detail)


def _advance(past: deque[_Reading], time_s: float) -> tuple[_Reading, float]:
    """Forgets what is no longer needed. Gives the values at that time, and the gap that it fell in."""
    while len(past) > 1 and past[1].time_s <= time_s:
        past.popleft()
    before = past[0]
    if before.time_s >= time_s:
        found, gap_s = before, before.time_s - time_s
    else:
        after = past[1]
        gap_s = after.time_s - before.time_s
        share = (time_s - before.time_s) / gap_s
        found = _Reading(*(a + (b - a) * share for a, b in zip(before, after, strict=True)))
    if gap_s > LONGEST_GAP_S:
        raise gap()
    return found, gap_s
