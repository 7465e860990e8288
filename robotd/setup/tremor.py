"""Whether a joint trembles as it holds, and the position gain at which it does not."""

import itertools
import time
from collections.abc import Sequence

from msgspec.structs import replace

from firmware_limits.floors import TICKS_PER_DEGREE
from firmware_limits.profile import POSITION_GAINS
from robotd.body.description import Motor
from robotd.setup.jog import JOINT_EFFORT, Jog
from robotd.setup.report import Report

_GAINS = (24, 16, POSITION_GAINS[0])
_NUDGE_TICKS = 60  # 5 degrees: off its stop, and enough to set a tremor going
_WATCH_S, _SAMPLE_S = 0.5, 0.005
# Guesses: a servo at rest reads to a tick, and one that only overshoots turns back once or twice.
_SWING_TICKS, _MOST_SWINGS = 3, 3


def swings(positions: Sequence[int]) -> list[int]:
    """The size of each move to and fro."""
    turns = [positions[0]]
    for position in positions:
        if len(turns) > 1 and (position - turns[-1]) * (turns[-1] - turns[-2]) > 0:
            turns[-1] = position
        elif abs(position - turns[-1]) >= _SWING_TICKS:
            turns.append(position)
    return [abs(after - before) for before, after in itertools.pairwise(turns)]


def _tremor_deg(jog: Jog, motor: Motor) -> float:
    start, positions = jog.look(motor).position, []
    jog.move(motor, jog.inward(motor, _NUDGE_TICKS), JOINT_EFFORT)
    end_s = time.monotonic() + _WATCH_S
    while time.monotonic() < end_s:
        positions.append(jog.look(motor).position)
        time.sleep(_SAMPLE_S)
    jog.move(motor, start, JOINT_EFFORT)
    found = swings(positions)
    return max(found) / TICKS_PER_DEGREE if len(found) > _MOST_SWINGS else 0.0


def check(jog: Jog, report: Report) -> int:
    """Returns the gain to keep, which the servos then have. A joint that no gain calms lowers none."""
    joints = [motor for motor in jog.axes if motor.role in ("joint", "head")]

    def use(gain: int) -> None:
        jog.config = replace(jog.config, position_gain=gain)
        for motor in joints:
            jog.energise(motor)

    use(given := jog.config.position_gain)
    level = "ok"
    for motor in joints:
        before = jog.config.position_gain
        while by_deg := _tremor_deg(jog, motor):
            gain = jog.config.position_gain
            seen = f"{motor.name} trembles by {by_deg:.1f} degrees at a gain of {gain}."
            if lower := next((each for each in _GAINS if each < gain), None):
                report.add(f"tremor.{motor.name}", "note", f"{seen} Trying {lower}.")
                use(lower)
                continue
            advice = "No gain is lower. Tighten its horn and its screws, or replace the servo."
            report.add(f"tremor.{motor.name}", "fail", f"{seen} {advice}")
            use(before)
            level = "fail"
            break
    gain = jog.config.position_gain
    if level == "ok":
        report.add("tremor", "ok" if gain == given else "note", f"No joint trembles at a gain of {gain}.")
    return gain
