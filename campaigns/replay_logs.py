"""`make replay-logs ARGS=FOLDER`: the emulator against logs of a real SO-101, and against real servos' heat.

FOLDER has a folder for each run, with control.csv and state_motor.csv, gzipped or not, as in
output/real/so101/custom of github.com/isaac-sim2real/sage.
"""

import argparse
import csv
import gzip
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sim.found import EXACT
from sim.geometry import ARM
from sim.rig import Rig
from sim.servo import packets
from sim.servo import registers as reg

FITTED_ON = ("backlash_detection", "hold_under_gravity", "static_holding", "step_response")
MOST_RMS_DEG, MOST_LAG_GAP_MS, MOST_HEAT_GAP_C = 0.8, 15.0, 4.0
# Duty in 0.1%, minutes from a warm idle, and the temperature then: github.com/Minko82/xlerobot-pro-data.
REAL_HEAT = ((0, 30, 37), (100, 30, 43), (190, 30, 60), (220, 28, 65))

JOINTS = [link.joint for link in ARM]
# The logger neither sets nor records register 41. It is 0 after power-up, and 254 once LeRobot has connected.
ACCELERATIONS = (0, 254)
# The logs give the gripper as a share of its sweep, and their smallest step shows that to be 1523 ticks.
_GRIPPER_SWEEP_DEG, _GRIPPER_SHUT_DEG = 133.9, -10.0
_READ_AFTER_S = 0.005  # the logger writes six goals and then reads three registers of each servo
_SETTLE_S = 0.5  # and it holds the first goal this long before it begins
# Fitted to hold_under_gravity, where the fingers slide on something this far below the arm's base.
_RAISED_M, _FINGER_FRICTION = 0.047, 0.25

Series = NDArray[np.float64]


@dataclass(frozen=True)
class Run:
    """A row for each moment, and a column for each joint."""

    times_s: Series
    goals_deg: Series
    readings_deg: Series


def _read_table(folder: Path, name: str) -> tuple[Series, Series]:
    plain = folder / f"{name}.csv"
    with plain.open() if plain.exists() else gzip.open(f"{plain}.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    positions = np.array([json.loads(row["positions"]) for row in rows], dtype=float)
    if len(rows) < 2 or positions.shape[1:] != (len(JOINTS),):
        raise ValueError(f"{name} needs two rows or more, of {len(JOINTS)} positions each")
    degrees = np.degrees(positions)
    degrees[:, -1] = _GRIPPER_SHUT_DEG + positions[:, -1] * _GRIPPER_SWEEP_DEG
    return np.array([float(row["timestamp"]) for row in rows]) / 1e6, degrees


def read_run(folder: Path) -> Run:
    (times_s, goals), (_, readings) = _read_table(folder, "control"), _read_table(folder, "state_motor")
    if len(goals) != len(readings) or not (np.diff(times_s) > 0).all():
        raise ValueError("it needs one reading for each goal, in the order of time")
    return Run(times_s, goals, readings)


def replay(run: Run, acceleration: int) -> Series:
    """What an emulated arm on a table reads, when it is sent the run's goals over its bus."""
    rig = Rig("so101", found=EXACT, start_joints_deg=dict(zip(JOINTS, run.readings_deg[0], strict=True)))
    rig.world.model.body("arm:base").pos[2] += _RAISED_M
    rig.world.model.geom_friction[:, 0] = _FINGER_FRICTION
    bus, joints = rig.buses["main"], [rig.joint(name) for name in JOINTS]
    zeros, ticks_per_deg = (
        np.array([joint.ticks(0) for joint in joints]),
        math.radians(joints[0].ticks_per_rad),
    )
    ids = bytes(joint.id for joint in joints)

    def write(address: int, values: list[int]) -> None:
        data = b"".join(
            b"%c%b" % (i, reg.encode(address, value)) for i, value in zip(ids, values, strict=True)
        )
        params = bytes([address, reg.width(address)]) + data
        bus.exchange(packets.frame(packets.BROADCAST, packets.SYNC_WRITE, params))

    def positions() -> list[int]:
        replies = bus.exchange(
            packets.frame(packets.BROADCAST, packets.SYNC_READ, bytes([reg.POSITION, 2]) + ids)
        )
        return [reg.decode(reg.POSITION, replies[at + 5 : at + 7]) for at in range(0, len(replies), 8)]

    goals = np.rint(zeros + run.goals_deg * ticks_per_deg).astype(int).tolist()
    write(reg.P_GAIN, [16] * len(joints))
    write(reg.TORQUE_LIMIT, [1000] * (len(joints) - 1) + [500])
    write(reg.ACCELERATION_CAP, [254] * len(joints))
    write(reg.ACCELERATION, [acceleration] * len(joints))
    write(reg.GOAL, goals[0])
    rig.step(_SETTLE_S)
    read = []
    for goal, period_s in zip(goals, np.diff(run.times_s, append=run.times_s[-1]).tolist(), strict=True):
        write(reg.GOAL, goal)
        rig.step(_READ_AFTER_S)
        read.append(positions())
        rig.step(max(round(period_s, 3) - _READ_AFTER_S, 0))
    readings_deg: Series = (np.array(read) - zeros) / ticks_per_deg
    return readings_deg


def lag_ms(goals: Series, readings: Series, period_s: float) -> float | None:
    """The least delay of the goals that best matches the readings, any steady offset aside."""

    def mismatch(delay: int) -> float:
        return float(np.var(readings - goals[np.clip(np.arange(len(goals)) - delay, 0, len(goals) - 1)]))

    if not np.ptp(goals):
        return None
    delay = 0
    while mismatch(delay + 1) < mismatch(delay):
        delay += 1
    before, at, after = (mismatch(delay + step) for step in (-1, 0, 1))
    if before <= at:
        return 0.0
    return 1000 * period_s * (delay + (before - after) / (2 * (before - 2 * at + after)))


def heat_c(duty: int, minutes: int) -> float:
    """A servo that has idled for an hour, and then pushes on a joint that cannot move."""
    rig = Rig("so101", physics=False)
    servo = rig.servo("shoulder_lift")
    rig.inject("block", motor=servo.name)
    for _ in range(3600):
        servo.drive.warm(1.0)
    servo.write(reg.TORQUE_LIMIT, reg.encode(reg.TORQUE_LIMIT, duty))
    servo.write(reg.GOAL, reg.encode(reg.GOAL, 2048))
    rig.step(1)
    for _ in range(minutes * 60):
        servo.drive.warm(1.0)
    return servo.drive.temperature_c


def _rms(errors: Series) -> Series:
    rms: Series = np.sqrt(np.mean(errors**2, axis=0))
    return rms


def report_run(name: str, run: Run) -> list[str]:
    """Print the run under the register 41 that suits it, and return the targets missed, if not fitted on."""
    replays = {acceleration: replay(run, acceleration) for acceleration in ACCELERATIONS}
    worst_deg = {key: _rms(each - run.readings_deg).max() for key, each in replays.items()}
    best, other = sorted(worst_deg, key=worst_deg.__getitem__)
    emulated, period_s = replays[best], float(np.median(np.diff(run.times_s)))
    print(
        f"\n{name}, {'fitted on' if name in FITTED_ON else 'not fitted on'}, with register 41 at {best}. "
        f"At {other}, the worst joint is {worst_deg[other]:.2f}° off.\n\n"
        "| Joint | Error, rms | Real lag | Emulated lag |\n|---|---|---|---|"
    )
    misses = []
    for joint, goals, real, ours in zip(JOINTS, run.goals_deg.T, run.readings_deg.T, emulated.T, strict=True):
        rms_deg = float(_rms(ours - real))
        real_ms, our_ms = (lag_ms(goals, readings, period_s) for readings in (real, ours))
        lags = " | ".join("" if lag is None else f"{lag:.0f} ms" for lag in (real_ms, our_ms))
        print(f"| {joint} | {rms_deg:.2f}° | {lags} |")
        if rms_deg > MOST_RMS_DEG:
            misses.append(f"{name}: {joint} is {rms_deg:.2f}° rms from the real one.")
        if real_ms is not None and our_ms is not None and abs(our_ms - real_ms) > MOST_LAG_GAP_MS:
            misses.append(f"{name}: {joint} lags by {our_ms:.0f} ms, and the real one by {real_ms:.0f} ms.")
    return [] if name in FITTED_ON else misses


def report_heat() -> list[str]:
    print("\n| Duty | Minutes | Real | Emulated |\n|---|---|---|---|")
    misses = []
    for duty, minutes, real_c in REAL_HEAT:
        our_c = heat_c(duty, minutes)
        print(f"| {duty / 10:g}% | {minutes} | {real_c} °C | {our_c:.1f} °C |")
        if abs(our_c - real_c) > MOST_HEAT_GAP_C:
            misses.append(
                f"At {duty / 10:g}% duty the servo reaches {our_c:.1f} °C, and a real one {real_c} °C."
            )
    return misses


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="RUN", help="only the runs with these names")
    arguments = parser.parse_args(argv)
    names = arguments.only or sorted({path.parent.name for path in arguments.folder.glob("*/control.csv*")})
    if not names:
        parser.error(f"{arguments.folder} has no runs; give the folder above those that hold control.csv")
    runs = {}
    for name in names:
        try:
            runs[name] = read_run(arguments.folder / name)
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read the run {name}: {error}")
    misses = [miss for name, run in runs.items() for miss in report_run(name, run)] + report_heat()
    print(*misses, sep="\n", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
