"""What robotd makes of owners' calibrations: `make arm-ranges ARGS=FILE.csv`.

The file has a row for each arm, and the columns `shoulder_pan_min`, `shoulder_pan_max` and so on to
`gripper_max`, in ticks. Each row goes through the config's own loader. It is then judged without robotd's
rule, by the drawings, by the encoder, and by simulated arms that could have given that sweep.
"""

import argparse
import csv
import json
import math
import random
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from robotd.body import kinematics
from robotd.body.zeros import Fault, faults
from robotd.config.load import load_config
from robotd.envelope.robot import Robot
from sim import geometry
from sim.found import TRAVEL_DEG
from sim.harness.files import write_config

Ranges = Mapping[str, tuple[int, int]]

_JOINTS = [link.joint for link in geometry.ARM]
_DEG_PER_TICK = 360 / 4095
_PRINTED_DEG = 4.0  # by which a printed part's travel may fall short of its drawing's
_UNEVEN_DEG = 2.5  # the most that the middle of real stops is off, as in the simulator
_ARMS = 400
_COVERED = 0.95  # the least share of simulated arms that the stated doubt must hold


class Verdict(NamedTuple):
    faults: list[Fault]
    doubt_mm: float
    roll_known: bool
    covered: float | None
    wrong: list[str]


def _spans_deg(ranges: Ranges) -> dict[str, float]:
    return {joint: (high - low) * _DEG_PER_TICK for joint, (low, high) in ranges.items()}


def _load(ranges: Ranges) -> Robot:
    entries = {
        joint: {"id": number, "drive_mode": 0, "homing_offset": 0, "range_min": low, "range_max": high}
        for number, (joint, (low, high)) in enumerate(ranges.items(), 1)
    }
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "calibration.json")
        path.write_text(json.dumps(entries))
        return Robot(
            load_config(write_config(Path(name), {"main": "port"}, path, robot="so101", zeros=False))
        )


def _zero_error_deg(joint: str, span_deg: float, dice: random.Random) -> float:
    """Of an arm with this sweep. All that it lacks, or has to spare, is at one end: the worst case."""
    least, commonest, most = TRAVEL_DEG[joint]
    if joint == "wrist_roll" and span_deg > most + _PRINTED_DEG:
        return dice.uniform(-180, 180)
    lopsided_deg = dice.choice((-0.5, 0.5)) * (dice.triangular(least, most, commonest) - span_deg)
    return lopsided_deg + dice.triangular(-_UNEVEN_DEG, _UNEVEN_DEG)


def _covered(robot: Robot, spans_deg: Mapping[str, float]) -> float:
    """The share of such arms, each in some pose, whose true gripper is within the doubt that is stated."""
    dice, within = random.Random(0), 0
    for _ in range(_ARMS):
        q = [dice.uniform(*robot.limits_rad(joint)) for joint in _JOINTS[:5]]
        errors = [math.radians(_zero_error_deg(joint, spans_deg[joint], dice)) for joint in _JOINTS[:5]]
        truly = geometry.to_arm_frame([a + b for a, b in zip(q, errors, strict=True)])
        within += math.dist(truly, kinematics.tip(q)) <= robot.doubts["left"].tip_m(q)
    return within / _ARMS


def judge(ranges: Ranges) -> Verdict:
    robot, spans_deg = _load(ranges), _spans_deg(ranges)
    found = faults(robot.body, robot.config.calibration, {})
    named, wrong = {fault.motor: fault for fault in found}, []
    for link in geometry.ARM:
        joint, span_deg = link.joint, spans_deg[link.joint]
        drawn_deg, fault = math.degrees(link.limits_rad[1] - link.limits_rad[0]), named.get(joint)
        if joint == "wrist_roll":
            if robot.doubts["left"].roll_known != (drawn_deg <= span_deg < 355):
                wrong.append("the roll is misjudged")
        elif ranges[joint][0] == 0 or ranges[joint][1] >= 4094:
            if not fault or fault.code != "calibration.seam":
                wrong.append(f"{joint} meets the seam unnoticed")
        elif span_deg >= drawn_deg - _PRINTED_DEG * (joint != "shoulder_pan"):
            if fault:
                wrong.append(f"{joint} has all of its drawn travel, and is refused")
        elif span_deg < drawn_deg - 20 and not fault:
            wrong.append(f"{joint} is 20 degrees short of its drawings, and passes")
    wrong += [f"{it.motor}'s fault names no fix" for it in found if "Run `robotd " not in it.detail]
    covered = None if "left_arm" in robot.denied else _covered(robot, spans_deg)
    if covered is not None and covered < _COVERED:
        wrong.append("the gripper is often outside the stated doubt")
    doubt = robot.doubts["left"]
    return Verdict(found, doubt.most_m * 1000, doubt.roll_known, covered, wrong)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    with parser.parse_args().file.open(newline="") as file:
        rows = list(csv.DictReader(file))
    verdicts = [
        judge({joint: (int(row[f"{joint}_min"]), int(row[f"{joint}_max"])) for joint in _JOINTS})
        for row in rows
    ]
    for number, it in enumerate(verdicts, 1):
        lines = [fault.detail for fault in it.faults]
        if it.covered is not None:
            roll = "" if it.roll_known else " The roll's zero is not known."
            lines.insert(
                0, f"Works, within {it.doubt_mm:.0f} mm, as {it.covered:.0%} of such arms are.{roll}"
            )
        print(f"{number:3}  " + "\n     ".join([*lines, *(f"MISREAD: {what}" for what in it.wrong)]))
    seam = sum(any(fault.code == "calibration.seam" for fault in it.faults) for it in verdicts)
    working, misread = sum(not it.faults for it in verdicts), sum(bool(it.wrong) for it in verdicts)
    print(
        f"\nOf {len(rows)} arms, {working} work as they are, {seam} cross the seam and "
        f"{len(rows) - working - seam} are swept short. {misread} are misread."
    )
    return int(bool(misread) or not rows)


if __name__ == "__main__":
    sys.exit(main())
