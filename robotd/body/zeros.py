"""Where each joint's true zero is, and how sure that is.

LeRobot takes the middle of a sweep as the zero. That is right only if both stops were reached, so here a
zero is either measured, or taken from the sweep with a doubt that grows as the sweep falls short.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from robotd.body import so101
from robotd.body.calibration import MAX_TICK, RAD_PER_TICK, MotorCalibration, span_deg
from robotd.body.description import Description, Motor

Calibration = Mapping[str, MotorCalibration]

# A choice: at full reach this is 8 cm, beyond which margins would leave an arm no room to work.
MOST_DOUBT_DEG = 10.0
UNKNOWN_DEG = 180.0
SWEEP = "sweep"
HELD_BY_HAND, HELD_DOUBT_DEG = "held by hand", 5.0  # A guess at how well a person can hold a head level.

# From stop to stop: the median of those sweeps, in 49 published calibrations, that reach about as far as
# the drawings do.
FULL_SPAN_DEG = dict(zip(so101.JOINTS, (239.0, 209.0, 195.0, 206.0, 337.0, 130.0), strict=True))
# Printed stops are not quite even. A guess: a well swept arm has measured its gripper 22 mm under its own
# table, which is about this on the lift alone.
_UNEVEN_DEG = 2.5
# A guess. No published sweep is over its full span by more than 17 degrees.
_IMPOSSIBLY_OVER_DEG = 45.0
# A range that ends this near the seam was cut off by it, or jumped across it between two readings.
_SEAM_TICKS = 10
_WHOLE_TURN_DEG = 350.0  # a quick sweep across the seam reads no tick very near it
_LEAST_SWEEP_DEG = 20.0
_LEAST_JAW_DEG = 100.0  # the drawings' 110, less the most doubt
_CENTRED = 2 * 2047


class Zero(Struct, frozen=True):
    """`tick` is what the servo reads at the joint's true zero. It errs by at most `doubt_deg`.

    A fit's errors on the pitching joints largely cancel. It can say so with `link_doubt_deg`, which bounds
    the sum of this joint's error and those of the pitching joints before it.
    """

    tick: float
    doubt_deg: float
    method: str
    link_doubt_deg: float | None = None


class Fault(NamedTuple):
    """A reason that a limb, such as `left_arm`, may not move. The detail ends with the step that cures it."""

    limb: str
    motor: str
    code: str
    detail: str


def zero_at(motor: Motor, tick: float, angle_rad: float, doubt_deg: float, method: str) -> Zero:
    """For a joint that read `tick` while it was truly at this angle."""
    return Zero(tick - motor.sign * angle_rad / RAD_PER_TICK, doubt_deg, method)


def shifted(motor: Motor, entry: MotorCalibration, offset_rad: float, doubt_deg: float, method: str) -> Zero:
    """For a joint whose true angle is LeRobot's plus this offset."""
    return zero_at(motor, (entry.range_min + entry.range_max) / 2, offset_rad, doubt_deg, method)


def crosses_seam(description: Description, motor: Motor, entry: MotorCalibration) -> bool:
    """Whether a sweep met the place where the encoder wraps. LeRobot saves a roll so on purpose."""
    joint = _joint_of(description, motor)
    if joint == "wrist_roll" or motor.role == "wheel":
        return False
    most_deg = FULL_SPAN_DEG[joint] + _IMPOSSIBLY_OVER_DEG if motor.role == "joint" else _WHOLE_TURN_DEG
    return _touches_seam(entry) or span_deg(entry) > most_deg


def zeros_of(
    description: Description, calibration: Calibration, measured: Mapping[str, Zero]
) -> dict[str, Zero]:
    """For every joint of the arms and the head. Across the seam, no zero means anything."""
    found = {}
    for motor in description.motors:
        if motor.role in ("joint", "head"):
            entry = calibration[motor.name]
            if crosses_seam(description, motor, entry):
                found[motor.name] = shifted(motor, entry, 0.0, UNKNOWN_DEG, SWEEP)
            else:
                found[motor.name] = measured.get(motor.name) or _from_sweep(description, motor, calibration)
    return found


def faults(description: Description, calibration: Calibration, measured: Mapping[str, Zero]) -> list[Fault]:
    """Those that need a new sweep come first, since that loses any zero that was measured before it."""
    zeros = zeros_of(description, calibration, measured)
    found = [
        Fault(limb, motor.name, *fault)
        for limb, motor in _limbs(description)
        if (fault := _fault(description, limb, motor, calibration[motor.name], zeros.get(motor.name)))
    ]
    return sorted(found, key=lambda fault: fault.code == "calibration.zero")


def arm_step(description: Description, arm: str) -> str:
    return "Run `robotd calibrate arm" + (f" {arm}`." if len(description.arms) > 1 else "`.")


def _limbs(description: Description) -> Iterator[tuple[str, Motor]]:
    for motor in description.motors:
        if motor.role == "head":
            yield "head", motor
        for name, arm in description.arms.items():
            if motor.name in arm.motors:
                yield f"{name}_{'gripper' if motor.role == 'gripper' else 'arm'}", motor


def _joint_of(description: Description, motor: Motor) -> str:
    """Its name on an SO-101, or empty if it is not on an arm."""
    for arm in description.arms.values():
        if motor.name in arm.motors:
            return so101.JOINTS[arm.motors.index(motor.name)]
    return ""


def _touches_seam(entry: MotorCalibration) -> bool:
    return entry.range_min <= _SEAM_TICKS or entry.range_max >= MAX_TICK - _SEAM_TICKS


def _from_sweep(description: Description, motor: Motor, calibration: Calibration) -> Zero:
    entry, joint = calibration[motor.name], _joint_of(description, motor)
    if description.head and motor.role == "head":
        # A head's stops are lopsided, and its cables stop it sooner, so its sweep says nothing. But the
        # first release's set-up centred both ranges exactly on the pose that its owner held level.
        ranges = [calibration[name] for name in description.head.motors]
        if all(each.range_min + each.range_max == _CENTRED for each in ranges):
            return shifted(motor, entry, 0.0, HELD_DOUBT_DEG, HELD_BY_HAND)
        return shifted(motor, entry, 0.0, UNKNOWN_DEG, SWEEP)
    # All that a sweep lacks may be missing from one end, which moves its middle by half as much.
    doubt_deg = math.hypot(_UNEVEN_DEG, (span_deg(entry) - FULL_SPAN_DEG[joint]) / 2)
    if joint == "wrist_roll":
        whole_turn = _touches_seam(entry) or span_deg(entry) > _WHOLE_TURN_DEG
        # The drawings put its stops this far off centre.
        doubt_deg = UNKNOWN_DEG if whole_turn else doubt_deg + math.degrees(so101.ROLL_ZERO_RAD)
    return shifted(motor, entry, 0.0, doubt_deg, SWEEP)


def _fault(
    description: Description, limb: str, motor: Motor, entry: MotorCalibration, zero: Zero | None
) -> tuple[str, str] | None:
    joint, swept_deg = _joint_of(description, motor), span_deg(entry)
    sweep_again = "Run `robotd setup`, record a new calibration, and move that joint to both of its ends."
    if crosses_seam(description, motor, entry):
        return "calibration.seam", (
            f"{motor.name} was swept across its encoder's seam (ticks {entry.range_min} to "
            f"{entry.range_max}), so its angle and its limits are wrong. {sweep_again}"
        )
    if swept_deg < (_LEAST_JAW_DEG if joint == "gripper" else _LEAST_SWEEP_DEG):
        return (
            "calibration.unswept",
            f"{motor.name} was swept over only {swept_deg:.0f} degrees. {sweep_again}",
        )
    if zero is None or zero.doubt_deg <= MOST_DOUBT_DEG or joint == "wrist_roll":
        return None
    if limb == "head":
        return "calibration.zero", (
            f"The zero of {motor.name} is not known, since the middle of a head's sweep is not straight and "
            "level. Run `robotd setup`, and hold the head straight and level when it asks."
        )
    why = f"was swept over {swept_deg:.0f} degrees, not about {FULL_SPAN_DEG[joint]:.0f}"
    return "calibration.zero", (
        f"{motor.name} {why if zero.method == SWEEP else 'was measured only roughly'}, so its zero may be "
        f"{math.ceil(zero.doubt_deg)} degrees off. {arm_step(description, limb.removesuffix('_arm'))}"
    )
